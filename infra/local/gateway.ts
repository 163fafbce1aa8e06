import { isUtf8 } from "node:buffer";
import type { IncomingMessage, RequestListener } from "node:http";
import type { APIGatewayProxyStructuredResultV2 as ApiResult } from "aws-lambda";
import { httpApiEvent } from "lambda-idempotency-kit/testing";
import type { Route } from "../shop/declarations.ts";
import { CORS } from "../shop/index.ts";
import type { Host } from "./host.ts";
import type { Invoke } from "./lambda.ts";

export interface ServedRoute extends Route {
  invoke: Invoke;
}

/** Lambda's limit for a request. */
const MAX_BODY_BYTES = 6 * 1024 * 1024;
/** `Bearer NAME SCOPE` stands for a JWT whose subject is NAME, with any scopes. Nothing outside this folder knows of it. */
const BEARER = /^Bearer +(\S{1,200})(?: +(.+))?$/i;

/** Does what an API Gateway HTTP API does: routes, authorizes, adds CORS, and turns requests into events. */
export function gateway(routes: ServedRoute[], print: Host["print"]): RequestListener {
  return async (request, response) => {
    const result = await answer(request, routes).catch((error) => {
      console.error(error);
      return message(500, "Internal Server Error");
    });
    const replayed = result.headers?.["Idempotent-Replayed"] ? " replayed" : "";
    print(
      `${request.method} ${request.url?.replace(/\?.*/s, "").replace(/[^!-~]/g, "?")} ${result.statusCode}${replayed}`,
    );
    const cors = request.headers.origin && {
      "Access-Control-Allow-Origin": "*",
      "Access-Control-Allow-Methods": "GET, POST",
      "Access-Control-Allow-Headers": CORS.allowHeaders.join(", "),
      "Access-Control-Expose-Headers": CORS.exposeHeaders.join(", "),
    };
    response.writeHead(result.statusCode ?? 200, { ...(result.headers as Record<string, string>), ...cors });
    response.end(Buffer.from(result.body ?? "", result.isBase64Encoded ? "base64" : "utf8"));
  };
}

async function answer(request: IncomingMessage, routes: ServedRoute[]): Promise<ApiResult> {
  const { method, url: path = "/" } = request;
  const body = await readBody(request);
  if (method === "OPTIONS") return { statusCode: 204 };
  const route = routes.find((candidate) => candidate.method === method && matches(candidate.path, path));
  if (!route) return message(404, "Not Found");
  const [, name, scope] = BEARER.exec(request.headers.authorization ?? "") ?? [];
  const user = route.isOpen ? null : name;
  if (user === undefined) return message(401, "Unauthorized. Send `Authorization: Bearer NAME`, with any name.");
  if (!body) return message(413, "Request Entity Too Large");

  const headers = Object.fromEntries(
    Object.entries(request.headersDistinct).map(([name, values = []]) => [name, values.join(",")]),
  );
  const isText = /json|^text\//i.test(headers["content-type"] ?? "") && isUtf8(body);
  const content = isText ? body.toString() : body;
  let event: unknown;
  try {
    event = {
      ...httpApiEvent({
        method,
        path,
        route: route.path,
        user,
        scopes: scope?.split(" "),
        body: body.length ? content : undefined,
      }),
      headers,
    };
  } catch {
    return message(400, "The path is not valid percent-encoding.");
  }
  return (await route.invoke(event)) as ApiResult;
}

/** `undefined` past the limit. The rest is still read, so that the client can finish sending and see the refusal. */
async function readBody(request: IncomingMessage): Promise<Buffer | undefined> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of request) {
    bytes += chunk.length;
    if (bytes <= MAX_BODY_BYTES) chunks.push(chunk);
  }
  return bytes <= MAX_BODY_BYTES ? Buffer.concat(chunks) : undefined;
}

function matches(route: string, url: string): boolean {
  const [expected, given] = [route.split("/"), url.replace(/\?.*/s, "").split("/")];
  return (
    expected.length === given.length &&
    expected.every((part, at) => (part.startsWith("{") ? given[at] : part === given[at]))
  );
}

function message(statusCode: number, text: string): ApiResult {
  return { statusCode, headers: { "Content-Type": "application/json" }, body: JSON.stringify({ message: text }) };
}
