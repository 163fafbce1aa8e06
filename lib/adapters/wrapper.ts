import type { Context } from "aws-lambda";
import type { Untyped } from "../base/checks.ts";
import { invalidOptions } from "../base/checks.ts";
import { nameHandler } from "../engine/marks.ts";
import type { IdempotencyOptions } from "../engine/options.ts";
import { runOnce } from "../engine/protocol.ts";
import { sourceOf } from "../sources/detect.ts";
import type { IdempotentContext } from "./context.ts";
import { withIdempotency } from "./context.ts";
import { invocationUnderMiddy, noteMiddyTimeout } from "./middy/timeout.ts";
import { type Link, linked, storing } from "./resumable.ts";
import { adapterSettings } from "./settings.ts";

/** What `awslambda.streamifyResponse` marks a handler with. */
const STREAMING = Symbol.for("aws.lambda.runtime.handler.streaming");

type Handler<Event, Input, Result> = (
  event: Event,
  context: IdempotentContext<Input>,
  ...rest: Untyped[]
  // biome-ignore lint/suspicious/noConfusingVoidType: this is what the handler types of @types/aws-lambda return.
) => Result | Promise<Result> | void;

/**
 * Wraps a handler, with or without Middy, so that a repeated request gets the first one's response.
 * What the handler stages on `context.idempotency` commits with that response. For its own SDK calls, pass `capture`.
 *
 * @example
 * ```ts
 * import { idempotent } from "lambda-idempotency-kit";
 *
 * export const handler = idempotent(async (_event, { idempotency: once }) => {
 *   const id = once.id("order");
 *   once.put({ TableName: "Orders", Item: { id } });
 *   return { statusCode: 201, body: JSON.stringify({ id }) };
 * });
 * ```
 */
export function idempotent<Event = Untyped, Result = unknown, Input = unknown>(
  handler: Handler<Event, NoInfer<Input>, Result>,
  options: IdempotencyOptions<Event, Input> = {},
): (event: Event, context: Context, ...rest: unknown[]) => Promise<Result> {
  const settings = adapterSettings(options, ["resumable"]);
  if (STREAMING in handler) throw cannotStream();
  const nameOf = nameHandler(handler);
  const link: Link = { settings, call: (event, context) => call(handler, event, context, []) };
  // Two declared parameters: Lambda takes a handler with three for the callback style.
  return linked(link, async (event: Event, context: Context, ...rest: unknown[]) => {
    const handlerName = nameOf();
    const source = sourceOf(event, settings);
    if (!source) return call(handler, event, context, rest) as Result;
    // Under `streamifyResponse`, the stream comes before the context.
    if ("pipe" in Object(context)) throw cannotStream();
    const invocation = invocationUnderMiddy(context, rest[0]);
    const arrival = { settings, source, hooks: storing(source, settings), invocation, handlerName };
    const outcome = await runOnce(arrival, async (idempotency) => {
      try {
        return await call(handler, event, withIdempotency(context, idempotency), rest);
      } catch (error) {
        // The handler may itself be a Middy chain.
        noteMiddyTimeout(error, invocation);
        throw error;
      }
    });
    return source.respond(outcome) as Result;
  });
}

function cannotStream(): Error {
  return invalidOptions(
    "A streamed response cannot be replayed. Protect a function that returns the data, and stream that.",
  );
}

/** A callback-style handler has not finished when it returns. */
function call(handler: Handler<Untyped, Untyped, unknown>, event: unknown, context: Untyped, rest: unknown[]): unknown {
  // Middy's third argument is an object.
  if (handler.length < 3 || typeof rest[0] === "object") return handler(event, context, ...rest);
  return new Promise((resolve, reject) => {
    const returned: Untyped = handler(event, context, (error: unknown, result: unknown) =>
      error ? reject(error) : resolve(result),
    );
    if (returned?.then) resolve(returned);
  });
}
