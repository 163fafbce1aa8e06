import { AsyncLocalStorage } from "node:async_hooks";
import type { Untyped } from "../base/checks.ts";
import { IdempotencyError } from "../base/errors.ts";
import type { Idempotency } from "./handler-api.ts";

const STORAGE = Symbol.for("lambda-idempotency-kit.request");

/** One for the process, however many copies of the kit it has loaded. */
export function requestStorage(): AsyncLocalStorage<Idempotency> {
  const shared: Untyped = globalThis;
  shared[STORAGE] ??= new AsyncLocalStorage();
  return shared[STORAGE];
}

/**
 * What `context.idempotency` gives, from any depth of the handler's calls.
 *
 * @example
 * ```ts
 * import { currentRequest } from "lambda-idempotency-kit";
 *
 * export function saveOrder(sku: string): string {
 *   const once = currentRequest();
 *   const id = once.id("order");
 *   once.put({ TableName: "Orders", Item: { id, sku } });
 *   return id;
 * }
 * ```
 */
export function currentRequest<Input = unknown>(): Idempotency<Input> {
  const current = requestStorage().getStore();
  if (current) return current as Idempotency<Input>;
  throw new IdempotencyError(
    "no_current_request",
    "`currentRequest()` was called outside a protected request. A GET is not one, and the Middy middleware cannot give one: use the wrapper, `.handler(idempotent(...))`.",
  );
}
