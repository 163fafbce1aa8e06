import type { Untyped } from "../../base/checks.ts";
import type { Marks, Source } from "../../engine/source.ts";
import type { HttpEvent } from "./event.ts";

/**
 * Who the authorizer says is calling, as `kind|issuer|subject`: the default tenant.
 * Kind and issuer keep one provider's `alice` apart from another's. `undefined` when the event names nobody.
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
const DOUBTFUL = /^(apikey|iam\|.*:assumed-role|lambda\|\|(user|me|anonymous|\*)$|$)/i;
const NAMES_A_CALLER = /^(sub|u?id|oid)$|(user|mail|account|customer|client|merchant|tenant|org\w*)(_?(id|name))?$/i;
const NAMES_AN_ORGANISATION = /(tenant|org\w*)(_?id)?$/i;

/** The default tenant, with what the authorizer says beside it about who is calling. */
export function callerOf(event: Untyped): Pick<Source, "tenant" | "marks" | "tenantDoubt" | "former"> {
  const stored = storedIdentity(event);
  const tenant = withoutEdge(stored);
  const { authorizer } = event.requestContext ?? {};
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
  const counts = tenant?.startsWith("jwt") ? NAMES_AN_ORGANISATION : tenant || !resolved ? NAMES_A_CALLER : /./;
  const marks: Marks = {};
  for (const name in said) if (counts.test(name)) marks[`tenant ${name}`] = said[name];
  const isDoubtful = DOUBTFUL.test(tenant ?? (event.requestContext || "identity" in event ? "" : "none"));
  return {
    tenant,
    marks,
    tenantDoubt: isDoubtful
      ? "The authorizer may not name one user, so callers may share keys. Pass `tenant`."
      : undefined,
    former: tenant === stored ? undefined : { tenant: stored },
  };
}
