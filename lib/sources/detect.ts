import type { Untyped } from "../base/checks.ts";
import type { Settings } from "../engine/options.ts";
import type { Source } from "../engine/source.ts";
import { valuePayload } from "../fingerprint/payload.ts";
import type { HttpEvent } from "./http/event.ts";
import { headerValues, methodOf } from "./http/event.ts";
import { callerOf, storedIdentity } from "./http/identity.ts";
import { keyFromHeader } from "./http/key-header.ts";
import { fromLattice } from "./http/lattice.ts";
import { httpSource } from "./http/source.ts";
import { eventSource } from "./messages/source.ts";

export const SAFE_METHODS = ["GET", "HEAD", "OPTIONS"];

/** A job under the `key` option can have an `httpMethod` of its own. What a gateway sends also has a `requestContext`. */
export function requestMethod(event: unknown, settings: Settings): string | undefined {
  const request = fromLattice(event) ?? (event as HttpEvent);
  const method = methodOf(request);
  return method && (!settings.key || request.requestContext) ? method : undefined;
}

/** `undefined` for a request that changes nothing, and passes through untouched. */
export function sourceOf(event: Untyped, settings: Settings): Source | undefined {
  const method = requestMethod(event, settings);
  if (method && SAFE_METHODS.includes(method)) return undefined;
  const lattice = fromLattice(event);
  if (method && !lattice) return httpSource(event, method, settings);

  // WebSocket and AppSync events have callers too. A batch from AppSync is of one caller and field.
  const first = Array.isArray(event) ? event[0] : event;
  const { parentTypeName, fieldName } = first?.info ?? {};
  const caller = callerOf(Object(fieldName ? first : event));
  const source = eventSource(event, settings);
  const route = event?.requestContext?.routeKey;
  const plain: Source = {
    ...caller,
    ...source,
    tenant: source.tenant || (storedIdentity(event ?? {}) ?? ""),
    marks: { ...caller.marks, ...source.marks, "operation route": route, route },
    former: source.former,
  };
  if (method && lattice) return withFormer({ ...httpSource(lattice, method, settings), event }, plain, settings);
  if (!fieldName || !("arguments" in first)) return plain;
  if (parentTypeName === "Query" && !settings.key) return undefined;

  const each = (member: string): unknown =>
    first === event ? event[member] : event.map((one: Untyped) => one[member]);
  const { sub, userId } = first.identity?.resolverContext ?? {};
  const user = sub ?? userId;
  const operation = `${parentTypeName}.${fieldName}`;
  const resolver: Source = {
    ...plain,
    tenant: caller.tenant ?? (user ? `lambda||${user}` : ""),
    tenantDoubt: user ? undefined : caller.tenantDoubt,
    operation,
    marks: { ...plain.marks, route: operation },
    payload: () => valuePayload(each("arguments"), { parent: each("source") }),
    key: () => keyFromHeader(headerValues(first.request ?? {}, "idempotency-key")),
    keyHint: "Send an Idempotency-Key header, or pass the `key` option.",
  };
  return withFormer(resolver, plain, settings);
}

/** Under the `key` option, VPC Lattice and AppSync events were once plain events: their records and options still count. */
function withFormer(source: Source, { tenant, payload }: Source, settings: Settings): Source {
  if (!settings.key) return source;
  const { operation, resource } = source;
  const marks = { ...source.marks, tenant: source.tenant, "operation route": operation, resource };
  return {
    ...source,
    tenant: source.tenant ?? "",
    // A `fingerprint` written for the whole event would find nothing in the body, and match every payload.
    payload: settings.fingerprint ? payload : source.payload,
    former: { tenant, payload, marks, operation: undefined, resource: undefined },
  };
}
