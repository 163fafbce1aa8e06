import type { Untyped } from "../../base/checks.ts";
import type { HttpEvent } from "./event.ts";

/**
 * Who the authorizer says is calling, as `kind|issuer|subject`: the default tenant.
 * Kind and issuer keep one provider's `alice` apart from another's. `undefined` when the event names nobody.
 */
export function callerIdentity(event: object): string | undefined {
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
