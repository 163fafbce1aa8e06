// A record's `request`: the event as JSON, without its credentials. resume/stored-request.ts reads it back.
import type { Untyped } from "../base/checks.ts";

/** Compressed. With the steps, this stays under the 400 KB of an item. */
export const MAX_REQUEST_BYTES = 250_000;
/** The members that are a request's payload. Each is kept whole, as JSON within the JSON. */
export const VERBATIM: RegExp = /^(body|Message|detail|dynamodb|data|value|arguments|pathParameters)$/;
/** Stands in for what looked like a credential. */
export const WITHHELD = "\0withheld";
/** Stands in for the rest of an HTTP event, which is no part of its payload. */
export const LEFT_OUT = "\0";

/** All that is kept of an HTTP event, of its `requestContext` and of `requestContext.http`. */
const HTTP_MEMBER =
  /^(version|(http)?method|routeKey|resource|(raw_?)?path\w*|body|is_?base64\w+|(multiValue)?headers|(raw|multiValue)?query\w+|requestContext|http|elb|stage|serviceArn)$/i;

/** Finds `name=value`, in a URL or as a member. `?` comes before a member of an HTTP event, and `.` before any other. */
const CREDENTIAL =
  /(token|secret|password|signature|credentials?|authoriz(er|ation)|(api|access|secret|private).?key|cookies?|receiptHandle|unsubscribeUrl|\b(sig|jwt|auth|identity)|[?&](key|code)|\.\w*headers)=[^&]*/gi;

/** `names` are headers and members to keep all the same. */
export function storableJson(event: Untyped, isHttp: unknown, names: string[]): string {
  const named = ["content-type", "content-encoding", ...names].map((name) => name.toLowerCase());
  const { requestContext, headers, multiValueHeaders } = event ?? {};
  return JSON.stringify(event ?? null, function (this: unknown, name, value) {
    const isNamed = named.includes(name.toLowerCase());
    const isExtra =
      [headers, multiValueHeaders].includes(this) ||
      ([event, requestContext, requestContext?.http].includes(this) && !HTTP_MEMBER.test(name));
    if (isHttp && isExtra && !isNamed) return value ? LEFT_OUT : undefined;
    if (VERBATIM.test(name)) return JSON.stringify(value);
    if (isNamed || !name || !value) return value;
    if (`${isHttp ? "?" : "."}${name}=`.match(CREDENTIAL)) return WITHHELD;
    return typeof value === "string" ? `?${value}`.replace(CREDENTIAL, `$1=${WITHHELD}`).slice(1) : value;
  });
}
