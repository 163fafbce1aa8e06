import { STATUS_CODES } from "node:http";
import type { Refusal, RefusalCode } from "../../base/errors.ts";
import { isStoredStatus } from "../../base/statuses.ts";
import type { Verdict } from "../../engine/source.ts";
import { type HttpEvent, headerValues } from "./event.ts";

export interface HttpResponse {
  statusCode: number;
  statusDescription?: string;
  headers?: Record<string, string>;
  multiValueHeaders?: Record<string, string[]>;
  body?: string;
  isBase64Encoded?: boolean;
}

const REFUSAL_STATUS: Record<RefusalCode, number> = {
  missing_idempotency_key: 400,
  invalid_idempotency_key: 400,
  invalid_json: 400,
  invalid_payload: 422,
  idempotency_key_reused_with_different_payload: 409,
  request_in_progress: 409,
  business_conflict: 409,
  response_not_replayable: 410,
  request_abandoned: 410,
  request_too_large: 413,
  request_failed: 500,
  outcome_unknown: 503,
  idempotency_store_unavailable: 503,
};

const REPLAYED = { "Idempotent-Replayed": "true" };
const MAX_LOCATION_LENGTH = 2048;

/** HTTP APIs and function URLs send a result that has no `statusCode` as a 200 with that body. */
export function asResponse(result: unknown): HttpResponse {
  if ((result as HttpResponse | undefined)?.statusCode !== undefined) return result as HttpResponse;
  const body = typeof result === "string" ? result : JSON.stringify(result ?? null);
  return { statusCode: 200, headers: { "Content-Type": "application/json" }, body };
}

export function classifyResponse(result: unknown): Verdict {
  const response = (result ?? {}) as Partial<HttpResponse>;
  const status = Number(response.statusCode ?? 200);
  // A conflict that says when to come back, such as another service's `request_in_progress`, will pass.
  const willPass =
    [409, 423].includes(status) &&
    (headerValues(response, "retry-after")[0] || /"request_in_progress"/.test(`${response.body}`));
  if (status >= 500) return { kind: "failure", label: `status ${status}` };
  if (willPass || !isStoredStatus(status)) return { kind: "passing_4xx", label: `status ${status}` };
  if (status >= 400) return { kind: "final-error" };
  return { kind: "success", createdResource: headerValues(response, "location")[0]?.slice(0, MAX_LOCATION_LENGTH) };
}

/** Middy's errors have a `statusCode`. Hono's and Express's have a `status`. */
export function statusOfError(error: unknown): number | undefined {
  const { status, statusCode = status } = (error ?? {}) as { status?: unknown; statusCode?: unknown };
  const code = Number(statusCode);
  return Number.isInteger(code) && code >= 400 && code < 500 ? code : undefined;
}

export function replayResponse(result: unknown, event: HttpEvent): HttpResponse {
  // An earlier release stored cookies.
  const response = withoutCookies(asResponse(result));
  // A stored error is the answer to every retry, so it must not ask for one.
  return withHeaders(response.statusCode >= 400 ? without("retry-after", response) : response, REPLAYED, event);
}

/** `kept` is what `redact` made of `result`. */
export function storableResponse(kept: unknown, result: unknown): unknown {
  const { statusCode } = (result ?? {}) as Partial<HttpResponse>;
  // A result without a status is a body, and all of its members are data.
  if (statusCode === undefined) return kept;
  const members = (typeof kept === "object" ? kept : { body: `${kept}` }) as Partial<HttpResponse>;
  // Without its status, a 402 would be replayed as a 200.
  return withoutCookies({ ...members, statusCode: members.statusCode ?? statusCode });
}

/** A cookie is a credential, so only the first caller gets it. */
function withoutCookies({ cookies: _cookies, ...response }: HttpResponse & { cookies?: unknown }): HttpResponse {
  return without("set-cookie", response);
}

function without(header: string, response: HttpResponse): HttpResponse {
  const others = <Value>(headers: Record<string, Value>): Record<string, Value> =>
    Object.fromEntries(Object.entries(headers).filter(([name]) => name.toLowerCase() !== header));
  const { headers, multiValueHeaders } = response;
  return {
    ...response,
    ...(headers && { headers: others(headers) }),
    ...(multiValueHeaders && { multiValueHeaders: others(multiValueHeaders) }),
  };
}

/** An RFC 9457 problem document. */
export function problemResponse(status: number, members: object, headers?: Record<string, string>): HttpResponse {
  const body = JSON.stringify({ type: "about:blank", title: STATUS_CODES[status], status, ...members });
  return { statusCode: status, headers: { "Content-Type": "application/problem+json", ...headers }, body };
}

export function refusalResponse(
  { code, message, details }: Refusal,
  event: HttpEvent,
  mismatchStatus?: number,
): HttpResponse {
  const chosenStatus = code === "idempotency_key_reused_with_different_payload" ? mismatchStatus : details.status;
  const status = chosenStatus ?? REFUSAL_STATUS[code];
  const { retryAfterSeconds, resource, issues } = details;
  // Stripe's SDKs take any body without an `error` member for a success, whatever its status.
  const error = headerValues(event, "user-agent")[0]?.startsWith("Stripe/") ? { code, message } : undefined;
  const members = { code, detail: message, resource, errors: issues, error };
  const { headers = {}, body } = problemResponse(status, members);
  if (retryAfterSeconds) headers["Retry-After"] = `${retryAfterSeconds}`;
  // Stripe's clients, and those modelled on them, would retry every 409 and 500.
  else if (status === 409 || status === 500) headers["Stripe-Should-Retry"] = "false";
  if (code === "request_failed") Object.assign(headers, REPLAYED);
  return inFormFor(event, { statusCode: status, headers, body });
}

/** Gives a response of the kit's the form that the event's gateway reads. */
export function inFormFor(event: HttpEvent, { headers = {}, ...response }: HttpResponse): HttpResponse {
  const { statusCode } = response;
  const needsMore = event.requestContext?.elb || event.requestContext?.serviceArn;
  const more = needsMore
    ? { statusDescription: `${statusCode} ${STATUS_CODES[statusCode]}`, isBase64Encoded: false }
    : {};
  return withHeaders({ ...more, ...response }, headers, event);
}

/** A load balancer reads only the form of headers that it sent. */
function withHeaders(response: HttpResponse, added: Record<string, string>, event: HttpEvent): HttpResponse {
  if (!(event.requestContext?.elb && event.multiValueHeaders)) {
    return { ...response, headers: { ...response.headers, ...added } };
  }
  const lists = Object.fromEntries(Object.entries(added).map(([name, value]) => [name, [value]]));
  return { ...response, multiValueHeaders: { ...response.multiValueHeaders, ...lists } };
}
