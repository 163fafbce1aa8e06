// A record's `request`: the event as JSON, without its credentials. resume/stored-request.ts reads it back.
import type { Untyped } from "../base/checks.ts";

/** Compressed. With the steps, this stays under the 400 KB of an item. */
export const MAX_REQUEST_BYTES = 250_000;
/** The members that are a request's payload. Each is kept whole, as JSON within the JSON. */
export const VERBATIM: RegExp = /^(body|Message|detail|dynamodb|data|value|arguments|pathParameters)$/;
/** Stands in for what looked like a credential. */
const WITHHELD = "\0withheld";
/** Stands in for the rest of an HTTP event, which is no part of its payload. */
const LEFT_OUT = "\0";
/** Follows either of those, and says what the member was. Records of format 1 have none. */
const SUFFIXES = { value: "", object: "{}", list: "[]" } as const;

/** Something that the request had, and its record lacks. */
export interface Gap {
  kind: keyof typeof SUFFIXES | "part of a text";
  /** It looked like a credential, and may be part of the payload. */
  isWithheld: boolean;
}

/** Logging, tracing and CORS layers read these of every request. None is a secret. */
const ALWAYS_KEPT = [
  "content-type",
  "content-encoding",
  "content-length",
  "idempotency-key",
  "accept-encoding",
  "origin",
  "user-agent",
  "userAgent",
  "requestId",
  "request-id",
  "extendedRequestId",
  "x-request-id",
  "x-correlation-id",
  "traceparent",
  "tracestate",
  "x-amzn-trace-id",
];

/** All that is kept of an HTTP event, of its `requestContext` and of `requestContext.http`. */
const HTTP_MEMBER =
  /^(version|(http)?method|routeKey|resource|(raw_?)?path\w*|body|is_?base64\w+|(multiValue)?headers|(raw|multiValue)?query\w+|requestContext|http|elb|stage|serviceArn)$/i;

/** Finds `name=value`, in a URL or as a member. `?` comes before a member of an HTTP event, and `.` before any other. */
const CREDENTIAL =
  /(token|secret|password|signature|credentials?|authoriz(er|ation)|(api|access|secret|private).?key|cookies?|receiptHandle|unsubscribeUrl|\b(sig|jwt|auth|identity)|[?&](key|code)|\.\w*headers)=[^&]*/gi;

/** `names` are headers and members to keep all the same. */
export function storableJson(event: Untyped, isHttp: unknown, names: string[]): string {
  const named = [...ALWAYS_KEPT, ...names].map((name) => name.toLowerCase());
  const { requestContext, headers, multiValueHeaders } = event ?? {};
  return JSON.stringify(event ?? null, function (this: unknown, name, value) {
    const isNamed = named.includes(name.toLowerCase());
    const isExtra =
      [headers, multiValueHeaders].includes(this) ||
      ([event, requestContext, requestContext?.http].includes(this) && !HTTP_MEMBER.test(name));
    if (isHttp && isExtra && !isNamed) return value ? LEFT_OUT + suffixFor(value) : value;
    if (VERBATIM.test(name)) return JSON.stringify(value);
    if (isNamed || !name || !value) return value;
    if (`${isHttp ? "?" : "."}${name}=`.match(CREDENTIAL)) return WITHHELD + suffixFor(value);
    return typeof value === "string" ? `?${value}`.replace(CREDENTIAL, `$1=${WITHHELD}`).slice(1) : value;
  });
}

function suffixFor(value: unknown): string {
  if (Array.isArray(value)) return SUFFIXES.list;
  return typeof value === "object" ? SUFFIXES.object : SUFFIXES.value;
}

/** What a stored value stands in for, if it stands in for anything. */
export function gapOf(stored: unknown): Gap | undefined {
  if (typeof stored !== "string") return undefined;
  for (const kind of ["value", "object", "list"] as const) {
    if (stored === LEFT_OUT + SUFFIXES[kind]) return { kind, isWithheld: false };
    if (stored === WITHHELD + SUFFIXES[kind]) return { kind, isWithheld: true };
  }
  return stored.includes(WITHHELD) ? { kind: "part of a text", isWithheld: true } : undefined;
}
