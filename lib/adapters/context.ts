import type { Context } from "aws-lambda";
import type { Idempotency } from "../engine/handler-api.ts";
import { refuseStagingThatReplaySkips } from "./durable.ts";

/**
 * Lambda's context, as a protected handler receives it.
 *
 * @example
 * ```ts
 * import type { IdempotentContext } from "lambda-idempotency-kit";
 *
 * export async function createOrder(_event: unknown, { idempotency: once }: IdempotentContext<{ sku: string }>) {
 *   once.put({ TableName: "Orders", Item: { id: once.id("order"), sku: once.input.sku } });
 *   return { statusCode: 201 };
 * }
 * ```
 */
export type IdempotentContext<Input = unknown> = Context & { idempotency: Idempotency<Input> };

/** Lambda makes a context for each invocation. One that is used again, by a batch or a test, is copied with its setters. */
export function withIdempotency<Context extends object, Input>(
  context: Context | undefined,
  idempotency: Idempotency<Input>,
): Context & { idempotency: Idempotency<Input> } {
  let own = context ?? ({} as Context);
  if ("idempotency" in own || !Object.isExtensible(own)) {
    own = Object.create(Object.getPrototypeOf(own), Object.getOwnPropertyDescriptors(own));
  }
  refuseStagingThatReplaySkips(own, idempotency);
  return Object.assign(own, { idempotency });
}
