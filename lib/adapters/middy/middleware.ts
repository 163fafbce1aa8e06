import type { Untyped } from "../../base/checks.ts";
import { invalidOptions } from "../../base/checks.ts";
import { nameHandler } from "../../engine/marks.ts";
import type { IdempotencyOptions } from "../../engine/options.ts";
import type { Exit, Outcome } from "../../engine/outcome.ts";
import { thrown } from "../../engine/outcome.ts";
import { begin, end } from "../../engine/protocol.ts";
import type { Run } from "../../engine/run.ts";
import type { Source } from "../../engine/source.ts";
import { requestMethod, sourceOf } from "../../sources/detect.ts";
import { asResponse, type HttpResponse } from "../../sources/http/response.ts";
import type { IdempotentContext } from "../context.ts";
import { withIdempotency } from "../context.ts";
import { adapterSettings } from "../settings.ts";
import { draftOf, withHeadersFromHooks } from "./headers.ts";
import { keepResponse, type MiddyRequest, watch } from "./request.ts";
import { invocationUnderMiddy, noteMiddyTimeout } from "./timeout.ts";

type Hook<Event, Input> = (request: MiddyRequest<Event, IdempotentContext<Input>>) => Promise<void>;

/** Fits `.use` of Middy 6 and 7 without importing either. */
export interface IdempotencyMiddleware<Event, Input> {
  before: Hook<Event, Input>;
  after: Hook<Event, Input>;
  onError: Hook<Event, Input>;
}

/** Gives the response to send in place of the one that the hooks so far have made. */
type Ending = (response: unknown) => unknown;

/** Middy runs the handler, so the kit cannot run it again. */
const endOnce = end as (run: Run, exit: Exit) => Promise<Outcome>;

/**
 * The Middy middleware. `.use` it after authorization, which a replay would otherwise skip.
 *
 * @example
 * ```ts
 * import middy from "@middy/core";
 * import { idempotency } from "lambda-idempotency-kit";
 *
 * export const handler = middy()
 *   .use(idempotency())
 *   .handler(async (_event, { idempotency: once }) => {
 *     const id = once.id("order");
 *     once.put({ TableName: "Orders", Item: { id } });
 *     return { statusCode: 201, body: JSON.stringify({ id }) };
 *   });
 * ```
 */
export function idempotency<Event = unknown, Input = unknown>(
  options: IdempotencyOptions<unknown extends Event ? Untyped : Event, Input> = {},
): IdempotencyMiddleware<Event, Input> {
  const settings = adapterSettings(options);
  if (options.capture)
    throw invalidOptions("A middleware cannot `capture`. Use the wrapper: `.handler(idempotent(handler, options))`.");
  // A middleware never sees its handler, so each one stands for a handler of its own.
  const nameOf = nameHandler(settings, `${settings.key}`);
  // By request, since one process can serve many at once.
  const endings = new WeakMap<MiddyRequest, Ending>();

  function takeEnding(request: MiddyRequest): Ending | undefined {
    const ending = endings.get(request);
    endings.delete(request);
    return ending;
  }

  /** Returning from `before` would skip CORS. Throwing runs every `onError` hook, and each finds the response in place. */
  function respondAtOnce(request: MiddyRequest, source: Source, outcome: Outcome): void {
    const ours = source.respond(outcome) as HttpResponse;
    if (!requestMethod(request.event, settings)) {
      request.earlyResponse = ours;
      return;
    }
    endings.set(request, (decorated) => withHeadersFromHooks(ours, decorated as HttpResponse, true));
    watch(request, {
      onThrow: () => draftOf(ours),
      // An error handler that does not look for a response first would turn a replay into a 500.
      onReplace: (current, next) =>
        next?.statusCode === ours.statusCode ? next : withHeadersFromHooks(current, next, false),
    });
    throw outcome.kind === "refused"
      ? outcome.refusal
      : Object.assign(new Error("Not an error: replayed."), { name: "IdempotentReplay" });
  }

  function letHandlerRun(request: MiddyRequest, source: Source, run: Run): void {
    const isHttp = requestMethod(request.event, settings);
    const inPlaceOf = (response: unknown, outcome: Outcome): unknown => {
      const ours = source.respond(outcome);
      return isHttp && ours !== response
        ? withHeadersFromHooks(asResponse(ours), response as HttpResponse, false)
        : ours;
    };

    request.context = withIdempotency(request.context, run.once);
    endings.set(request, async (response) =>
      inPlaceOf(response, await endOnce(run, { kind: "result", result: response })),
    );
    let skippedTo: unknown;
    watch(request, {
      onEarlyResponse(response) {
        skippedTo ??= takeEnding(request)?.(response);
        return skippedTo ?? response;
      },
      onThrow(error) {
        if (!takeEnding(request)) return undefined;
        noteMiddyTimeout(error, run.request.invocation);
        // Started now, because an inner `onError` that throws would skip ours.
        const ended = endOnce(run, thrown(error));
        endings.set(request, async (response) => {
          const outcome = await ended;
          if (outcome.kind === "thrown" && outcome.error === error) return response;
          // Middy takes `undefined` for an error that nobody handled.
          return inPlaceOf(response, outcome) ?? null;
        });
        // The kit will respond: CORS needs a response to decorate, and the error handler must not report a 500.
        return isHttp && run.interruption ? { statusCode: 503, headers: {} } : undefined;
      },
    });
  }

  async function endRequest(request: MiddyRequest): Promise<void> {
    const ending = takeEnding(request);
    if (ending) request.response = await ending(request.response);
  }

  return {
    async before(request) {
      const handlerName = nameOf();
      const source = sourceOf(request.event, settings);
      if (!source) return;
      const begun = await begin({
        settings,
        source,
        invocation: invocationUnderMiddy(request.context),
        handlerName,
        runsOnce: true,
      });
      if (begun.kind === "won") letHandlerRun(request, source, begun.run);
      else respondAtOnce(request, source, begun);
    },
    after: endRequest,
    // Throwing from here would skip the other `onError` hooks.
    async onError(request) {
      const { response } = request;
      try {
        await endRequest(request);
        if (request.response !== response && requestMethod(request.event, settings)) keepResponse(request);
      } catch (error) {
        request.response = undefined;
        request.error = error;
      }
    },
  };
}
