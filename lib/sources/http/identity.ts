// Who is calling, by what the gateway's authorizer says.
import type { Untyped } from "../../base/checks.ts";
import { type Caller, FROM_CALLER, type Mark } from "../../engine/source.ts";
import { fromLattice } from "./lattice.ts";

type Claims = Record<string, unknown>;

interface PoolIdentity {
  cognitoIdentityPoolId?: string | null;
  cognitoIdentityId?: string | null;
  userArn?: string | null;
}

/** The members in which REST APIs, HTTP APIs, WebSocket APIs, function URLs and AppSync name a caller. */
interface AuthorizedEvent {
  requestContext?: {
    authorizer?: {
      claims?: Claims;
      jwt?: { claims?: Claims };
      principalId?: unknown;
      lambda?: Claims | null;
      iam?: { userArn?: string; cognitoIdentity?: { identityPoolId?: string; identityId?: string } | null };
    } | null;
    identity?: PoolIdentity & { apiKeyId?: string | null };
  };
  /** AppSync's. */
  identity?: (PoolIdentity & { issuer?: string; sub?: string; claims?: Claims; resolverContext?: Claims }) | null;
  info?: { fieldName?: string };
}

interface Identity {
  kind: "jwt" | "lambda" | "cognito" | "iam" | "apikey";
  issuer?: unknown;
  subject: unknown;
  claims?: Claims | undefined;
  /** Where the event has a Lambda authorizer's context. */
  contextPath?: string;
}

/** The claims in which Cognito, Auth0, Okta, Keycloak and Entra name the client that asked for a token. */
const CLIENT_CLAIMS = ["client_id", "clientId", "azp", "cid", "appid"];
/** Without a namespace, an underscore or capitals. */
const ORGANISATION_CLAIMS = new Set([
  "org",
  "orgid",
  "orgcode",
  "organization",
  "organizationid",
  "organisation",
  "organisationid",
  "tenant",
  "tenantid",
  "tid",
  "accountid",
  "merchantid",
  "workspaceid",
  "companyid",
  "teamid",
]);

const ONE_CALLER =
  "If it is one caller, pass `tenant: callerIdentity`, which also keeps the keys that release 0.1 stored.";
const OWN_LOGIN = "If the handler or its app has a login of its own, `tenant` must give that user's verified id.";
const NOBODY = "The request has no tenant. Add an authorizer, or pass a `tenant` option that returns the caller's id.";

/**
 * Who the authorizer says is calling, as `kind|issuer|subject`. `undefined` when the event names nobody.
 * Kind and issuer keep one provider's `alice` apart from another's.
 * As the `tenant` option, it says that this identity is one caller.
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
export const callerIdentity: (event: Untyped) => string | undefined = Object.assign(
  // With any other type of event, `tenant: callerIdentity` would give that type to a handler that declares none.
  (event: object) => callerOf(fromLattice(event) ?? (Array.isArray(event) ? event[0] : event)).identity,
  { [FROM_CALLER]: (identity: string | undefined) => identity },
);

/**
 * Like `callerIdentity`, but an IAM role is named without its session, which may be new on a retry.
 * As the `tenant` option, it says that all sessions of a role are one caller.
 *
 * @example
 * ```ts
 * import { callerRole, idempotent } from "lambda-idempotency-kit";
 *
 * export const handler = idempotent(async () => ({ statusCode: 204 }), { tenant: callerRole });
 * ```
 */
export const callerRole: (event: Untyped) => string | undefined = Object.assign(
  (event: object) => withoutSession(callerIdentity(event)),
  { [FROM_CALLER]: withoutSession },
);

function withoutSession(identity: string | undefined): string | undefined {
  const isSession = identity?.startsWith("iam|") && identity.includes(":assumed-role/");
  return isSession ? identity?.split("/", 2).join("/") : identity;
}

export function callerOf(event: AuthorizedEvent): Caller {
  const identity = identityOf(event ?? {});
  if (!identity) return { identity: undefined, doubt: NOBODY };
  return { identity: withoutEdge(nameOf(identity)), doubt: doubtAbout(identity) };
}

/** For AppSync and WebSocket events, all of whose anonymous callers release 0.1 gave the empty tenant. */
export function callerOrEveryone(event: AuthorizedEvent): Caller {
  const caller = callerOf(event);
  if (caller.identity !== undefined) return caller;
  const example = event.identity?.resolverContext ? ", such as `(event) => event.identity.resolverContext.id`" : "";
  const doubt = `The authorizer names no user, so every caller would share keys. Pass \`tenant\` with the user's id${example}. ${ONE_CALLER}`;
  return { identity: "", doubt };
}

/** The first release kept the edge in the name of CloudFront's session. `undefined` for every other caller. */
export function identityWithEdge(event: AuthorizedEvent): string | undefined {
  const identity = identityOf(event);
  const name = identity && nameOf(identity);
  return name && name !== withoutEdge(name) ? name : undefined;
}

/** One person can act for several organisations, and use one key in each. */
export function organisationMarks(event: AuthorizedEvent): Mark[] {
  const claims = identityOf(event)?.claims;
  if (!claims) return [];
  const names = Object.keys(claims).filter(namesOrganisation).sort();
  const mark = { fact: "organisation", option: "tenant", yieldsToOption: true } as const;
  return [
    ...names.map((name) => ({ ...mark, name: `tenant ${name}`, value: claims[name] })),
    // Without this, a token for an organisation would match the record of one for none.
    { ...mark, name: "org", value: names.join() },
  ];
}

function namesOrganisation(claim: string): boolean {
  // Cognito puts `custom:` before a claim of your own, and Auth0 a URL.
  const name = claim.slice(Math.max(claim.lastIndexOf(":"), claim.lastIndexOf("/")) + 1);
  return ORGANISATION_CLAIMS.has(name.toLowerCase().replaceAll("_", ""));
}

/** The order is part of the stored format, since the tenant is in each key's hash. */
function identityOf({ requestContext, identity: appSync, info }: AuthorizedEvent): Identity | undefined {
  const { authorizer, identity } = requestContext ?? {};
  const claims = authorizer?.jwt?.claims ?? authorizer?.claims;
  const { iam, lambda } = authorizer ?? {};
  const resolved = info?.fieldName ? appSync?.resolverContext : undefined;
  const contextPath = lambda ? "requestContext.authorizer.lambda" : "requestContext.authorizer";
  const candidates: Identity[] = [
    { kind: "jwt", issuer: claims?.iss, subject: claims?.sub, claims },
    { kind: "jwt", issuer: appSync?.issuer, subject: appSync?.sub, claims: appSync?.claims ?? {} },
    { kind: "lambda", subject: authorizer?.principalId ?? lambda?.principalId, contextPath },
    { kind: "lambda", issuer: lambda?.iss, subject: lambda?.sub, contextPath },
    // Everyone in an identity pool shares one role, so the pool's identity goes before the role's.
    { kind: "cognito", issuer: iam?.cognitoIdentity?.identityPoolId, subject: iam?.cognitoIdentity?.identityId },
    { kind: "cognito", issuer: identity?.cognitoIdentityPoolId, subject: identity?.cognitoIdentityId },
    { kind: "cognito", issuer: appSync?.cognitoIdentityPoolId, subject: appSync?.cognitoIdentityId },
    { kind: "iam", subject: iam?.userArn ?? identity?.userArn ?? appSync?.userArn },
    { kind: "apikey", subject: identity?.apiKeyId },
    { kind: "lambda", subject: resolved?.sub ?? resolved?.userId, contextPath: "identity.resolverContext" },
  ];
  // Claims can arrive as one string, whose `sub` is a method that all callers share.
  return candidates.find(({ subject }) => subject && (typeof subject === "string" || typeof subject === "number"));
}

function nameOf({ kind, issuer, subject }: Identity): string {
  return `${kind}|${`${issuer ?? ""}`.replace(/[%|]/g, encodeURIComponent)}|${subject}`;
}

/** CloudFront's session is named after the edge that a request came through. */
function withoutEdge(name: string): string {
  return name.replace(/(\/OriginAccessControlRole)\/.*/, "$1");
}

/** `undefined` for an identity that names one person, and is the same on a retry. */
function doubtAbout(identity: Identity): string | undefined {
  switch (identity.kind) {
    case "cognito":
      return undefined;
    case "jwt":
      if (!isClientToken(identity)) return undefined;
      return `The token is an OAuth client's, which may act for many users. Pass \`tenant\` with the user's id. ${ONE_CALLER}`;
    case "lambda":
      return (
        "A Lambda authorizer's principal may stand for many users. Pass `tenant` with the user's id from the authorizer's context, " +
        `such as \`(event) => event.${identity.contextPath}.userId\`. ${ONE_CALLER}`
      );
    case "apikey":
      return `An API key may stand for many users. ${OWN_LOGIN} ${ONE_CALLER}`;
    case "iam":
      if (!`${identity.subject}`.includes(":assumed-role/"))
        return `An IAM identity may stand for many users. ${OWN_LOGIN} ${ONE_CALLER}`;
      return (
        "An IAM role may stand for many users, and a retry can come under a new session of it. To name the role alone, pass " +
        `\`tenant: callerRole\`. ${OWN_LOGIN} ` +
        "If each session is one caller and outlasts its retries, pass `tenant: callerIdentity`, which also keeps the keys that release 0.1 stored."
      );
  }
}

function isClientToken({ subject, claims = {} }: Identity): boolean {
  const isNamedAfterClient = CLIENT_CLAIMS.some((name) => `${subject}` === claims[name]);
  const isAuth0Client = `${subject}`.endsWith("@clients") || claims.gty === "client-credentials";
  // Azure AD B2C gives a user the same `sub` and `oid` too, with scopes or the name of a user flow.
  const isForUser = ["scp", "tfp", "acr"].some((name) => name in claims);
  const isEntraApp = claims.idtyp === "app" || (claims.oid === subject && !isForUser);
  const isKeycloakClient = `${claims.preferred_username}`.startsWith("service-account-");
  return isNamedAfterClient || isAuth0Client || isEntraApp || isKeycloakClient;
}
