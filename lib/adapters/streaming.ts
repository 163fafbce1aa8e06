import { invalidOptions } from "../base/checks.ts";

/** What `awslambda.streamifyResponse` marks a handler with. */
const STREAMING = Symbol.for("aws.lambda.runtime.handler.streaming");

/** For `streamifyResponse` inside the kit. */
export function refuseStreamingHandler(handler: object): void {
  if (STREAMING in handler) throw cannotStream();
}

/** For `streamifyResponse` round the kit, which puts the stream where the context belongs. The runtime's has no `pipe`. */
export function refuseStreamAsContext(context: unknown): void {
  const { write, pipe } = (context ?? {}) as Record<string, unknown>;
  if (typeof write === "function" || typeof pipe === "function") throw cannotStream();
}

function cannotStream(): Error {
  return invalidOptions(
    "A streamed response cannot be replayed. Protect a function that returns the data, and stream that.",
  );
}
