import type { Untyped } from "../../base/checks.ts";
import type { Marks, Source } from "../../engine/source.ts";
import type { HttpEvent } from "./event.ts";

/**
 * Who the authorizer says is calling, as `kind|issuer|subject`: the default tenant.
 * Kind and issuer keep one provider's `alice` apart from another's. `undefined` when the event names nobody.
 *
 * @example
 * ```ts
 * import { callerIdentity } from "lambda-idempotency-kit";
 *
 * export const listOrders = async (event: object) => {
 *   const owner = callerIdentity(event); // what a protected handler has as `context.idempotency.tenant`
 *   return owner ? { statusCode: 200, body: JSON.stringify({ owner }) } : { statusCode: 401 };
 * };
 * ```
 */
export function callerIdentity(event: object): string | undefined {
  return withoutEdge(storedIdentity(event));
}

/** CloudFront's session is named after the edge that a request came through. */
function withoutEdge(identity: string | undefined): string | undefined {
  return identity?.replace(/(\/OriginAccessControlRole)\/.*/, "$1");
}

/** The default tenant of format 1, as it was first written. */
export function storedIdentity(event: object): string | undefined {
  const { authorizer, identity } = (event as HttpEvent).requestContext ?? {};
  const claims = authorizer?.jwt?.claims ?? authorizer?.claims;
  const iam = authorizer?.iam;
  const appSync = (event as { identity?: Untyped }).identity;
  const candidates = [
    ["jwt", claims?.iss, claims?.sub],
    ["jwt", appSync?.issuer, appSync?.sub],
    ["lambda", "", authorizer?.principalId ?? authorizer?.lambda?.principalId],
    ["lambda", authorizer?.lambda?.iss, authorizer?.lambda?.sub],
    // Everyone in an identity pool shares one role, so the pool's identity goes before the role's.
    ["cognito", iam?.cognitoIdentity?.identityPoolId, iam?.cognitoIdentity?.identityId],
    ["cognito", identity?.cognitoIdentityPoolId, identity?.cognitoIdentityId],
    ["cognito", appSync?.cognitoIdentityPoolId, appSync?.cognitoIdentityId],
    ["iam", "", iam?.userArn ?? identity?.userArn ?? appSync?.userArn],
    ["apikey", "", identity?.apiKeyId],
  ];
  // Claims can arrive as one string, whose `sub` is a method that all callers share.
  const [kind, issuer, subject] = candidates.find(([, , name]) => name && /string|number/.test(typeof name)) ?? [];
  return kind && `${kind}|${`${issuer ?? ""}`.replace(/[%|]/g, encodeURIComponent)}|${subject}`;
}

/** These can stand for many users, or for one user's many sessions. */
const DOUBTFUL = /^(apikey|iam\|.*:assumed-role|lambda\|\|(user|me|anonymous|\*)$)/i;
const NAMES_A_GROUP = /(tenant|org|organi[sz]ation)(_?id)?$|(account|merchant|workspace)_?id$/i;
const NAMES_A_USER = /^(sub|uid)$|user_?id$/i;
/** These can change between a request and its retry, so they count only where no id names the user. */
const MAY_NAME_A_USER = /^o?id$|(user|mail|account|customer|client|merchant)(_?(id|name))?$/i;
const FLAGS: unknown[] = [true, false, "true", "false"];
const OUTLASTS_A_TOKEN = /^(?!(exp|iat|nbf|jti)$|.*(time|token|request|trace|expire))/i;

/** The members that say who is calling. A role, a flag or an expiry would refuse a retry that has a fresh token. */
function namesIn(said: Untyped, otherwise: RegExp | undefined): [string, unknown][] {
  const members = Object.entries(said).filter(([, value]) => !FLAGS.includes(value));
  const hasId = members.some(([name, value]) => value && NAMES_A_USER.test(name));
  const isOwn = (name: string): unknown =>
    otherwise && (hasId ? NAMES_A_USER.test(name) || /(client|customer)_?id$/i.test(name) : otherwise.test(name));
  return members
    .filter(([name]) => NAMES_A_GROUP.test(name) || isOwn(name))
    .map(([name, value]) => [name, namedBy(value)]);
}

/** Authorizers often pass on a whole profile or token as `user`. A REST API's can do that only as JSON. */
function namedBy(value: Untyped): unknown {
  try {
    const whole = value?.[0] === "{" ? JSON.parse(value) : value;
    const names = typeof whole === "object" ? namesIn(whole, MAY_NAME_A_USER) : [];
    return names.length ? Object.fromEntries(names) : value;
  } catch {
    return value;
  }
}

/** The default tenant, with what the authorizer says beside it about who is calling. */
export function callerOf(event: Untyped): Pick<Source, "tenant" | "marks" | "tenantDoubt" | "former"> {
  const stored = storedIdentity(event);
  const tenant = withoutEdge(stored);
  const { authorizer, identity, connectionId } = event.requestContext ?? {};
  const resolved = event.identity?.resolverContext;
  const said = Object.assign(
    {},
    authorizer,
    authorizer?.lambda,
    authorizer?.claims,
    authorizer?.jwt?.claims,
    event.identity?.claims,
    resolved,
  );
  // A token's subject is sure. Where nobody is named, whatever the authorizer said is all that there is.
  const counts = tenant?.startsWith("jwt") ? undefined : tenant || !resolved ? MAY_NAME_A_USER : OUTLASTS_A_TOKEN;
  const marks: Marks = {};
  for (const [name, value] of namesIn(said, counts)) marks[`tenant ${name}`] = value;
  // A job can have an `identity` of its own, and what a Lambda destination sends has a `requestContext`.
  const hasCaller = identity || connectionId || ("identity" in event && "arguments" in event);
  const isDoubtful = tenant ? DOUBTFUL.test(tenant) : hasCaller;
  return {
    tenant,
    marks,
    tenantDoubt: isDoubtful
      ? "The authorizer may not name one user, so callers may share keys. Pass `tenant`."
      : undefined,
    former: tenant === stored ? undefined : { tenant: stored },
  };
}
