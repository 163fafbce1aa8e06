import { isUtf8 } from "node:buffer";
import { asResponse, type HttpResponse } from "../../sources/http/response.ts";

/** Names are in lower case. `set-cookie` has one pair for each cookie, and every other name appears once. */
export type HeaderPairs = [name: string, value: string][];

/** A response as a framework sends it. */
export interface RouteResponse {
  status: number;
  headers: HeaderPairs;
  body: Buffer;
}

/** The form that an HTTP API takes, so that `redact` and the command see the same under every adapter. */
type StoredResponse = HttpResponse & { cookies?: string[] };

/** These describe one transfer, and `redact` may change the body's length. */
const ABOUT_THE_TRANSFER = /^(connection|content-length|date|keep-alive|transfer-encoding)$/;

const isCookie = ([name]: HeaderPairs[number]): boolean => name === "set-cookie";

export function headerPairs(headers: object): HeaderPairs {
  return Object.entries(headers).flatMap(([given, value]): HeaderPairs => {
    const name = given.toLowerCase();
    const values = [value ?? []].flat().map(String);
    return name === "set-cookie" || values.length < 2 ? values.map((one) => [name, one]) : [[name, values.join(", ")]];
  });
}

/** Leaves out the `outer` headers: the middleware that set them, such as CORS or a session, runs again for a retry. */
export function toStored({ status, headers, body }: RouteResponse, outer: HeaderPairs): StoredResponse {
  const own = headers.filter(
    ([name, value]) => !ABOUT_THE_TRANSFER.test(name) && !outer.some((set) => set[0] === name && set[1] === value),
  );
  const cookies = own.filter(isCookie).map(([, cookie]) => cookie);
  const isBase64Encoded = !isUtf8(body);
  return {
    statusCode: status,
    headers: Object.fromEntries(own.filter((header) => !isCookie(header))),
    ...(cookies.length > 0 && { cookies }),
    body: body.toString(isBase64Encoded ? "base64" : "utf8"),
    isBase64Encoded,
  };
}

/** A replay, a refusal or an `onConditionFailed`, with the headers that outer middleware has set for this request. */
export function fromStored(result: unknown, outer: HeaderPairs): RouteResponse {
  const { statusCode, headers, multiValueHeaders, cookies, body, isBase64Encoded }: StoredResponse = asResponse(result);
  const own = [...headerPairs({ ...headers, ...multiValueHeaders }), ...headerPairs({ "set-cookie": cookies })];
  const kept = outer.filter((header) => isCookie(header) || !own.some(([name]) => name === header[0]));
  const text = typeof body === "string" || body === undefined || body === null ? (body ?? "") : JSON.stringify(body);
  return {
    status: Number(statusCode),
    headers: [...kept, ...own].filter(([name]) => !ABOUT_THE_TRANSFER.test(name)),
    body: Buffer.from(text, isBase64Encoded ? "base64" : "utf8"),
  };
}
