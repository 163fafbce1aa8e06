import { invalidOptions, type Untyped } from "../../base/checks.ts";
import type { IdempotencyOptions, Settings } from "../../engine/options.ts";
import { type Exit, type Outcome, thrown } from "../../engine/outcome.ts";
import { begin, end } from "../../engine/protocol.ts";
import type { Run } from "../../engine/run.ts";
import type { Source } from "../../engine/source.ts";
import { requestMethod, sourceOf } from "../../sources/detect.ts";
import { asResponse, type HttpResponse } from "../../sources/http/response.ts";
import type { Context } from "../../watch/context.ts";
import { refuseAnswersThrough } from "../callbacks.ts";
import { type IdempotentContext, withIdempotency } from "../context.ts";
import { checkResumable, storing } from "../resumable.ts";
import { adapterSettings } from "../settings.ts";
import { enableContexts, enterBeforeHandler } from "./context.ts";
import { draftOf, withHeadersFromHooks } from "./headers.ts";
import { TimeoutRace } from "./race.ts";
import { keepResponse, listenTo, type MiddyRequest } from "./request.ts";
import { giveUpOnHandler, invocationUnderMiddy, noteMiddyTimeout } from "./timeout.ts";

type Hook<Event, Input> = (request: MiddyRequest<Event, IdempotentContext<Input>>) => Promise<void>;

/** Fits `.use` of Middy 6 and 7 without importing either. */
export interface IdempotencyMiddleware<Event, Input> {
  before: Hook<Event, Input>;
  after: Hook<Event, Input>;
  onError: Hook<Event, Input>;
}

/** Registered, since a resumer and its handlers may come from two copies of the kit. */
export const MIDDLEWARE: unique symbol = Symbol.for("lambda-idempotency-kit.middleware");

/** What the middleware's `before` hook shows a resumer. */
export interface MiddlewareLink {
  settings: Settings;
  /** Takes the place of `before`: the resumer has the key, and is given the handler's result or error. */
  handOver(request: MiddyRequest, resumer: { resolve(result: unknown): void; reject(error: unknown): void }): void;
}

/** Gives the response to send in place of the one that the hooks so far have made. */
type Reply = (response: unknown, hook?: "after") => unknown;

const UNKNOWN_MIDDY =
  "This release of Middy calls the handler where the kit cannot follow it. Use the wrapper: `.handler(idempotent(handler, options))`.";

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
  const settings = adapterSettings(options, ["resumable"]);
  checkResumable(settings);
  enableContexts();
  // By request, since one process can serve many at once.
  const replies = new WeakMap<MiddyRequest, Reply>();
  let isMiddyUnknown = false;

  function takeReply(request: MiddyRequest): Reply | undefined {
    const reply = replies.get(request);
    replies.delete(request);
    return reply;
  }

  /** Returning from `before` would skip CORS. Throwing runs every `onError` hook, and each finds the response in place. */
  function respondAtOnce(request: MiddyRequest, source: Source, outcome: Outcome): void {
    const ours = source.respond(outcome) as HttpResponse;
    if (!requestMethod(request.event, settings)) {
      request.earlyResponse = ours;
      return;
    }
    replies.set(request, (decorated) => withHeadersFromHooks(ours, decorated as HttpResponse, true));
    listenTo(request, {
      onThrow: () => draftOf(ours),
      // An error handler that does not look for a response first would turn a replay into a 500.
      onReplace: (current, next) =>
        next?.statusCode === ours.statusCode ? next : withHeadersFromHooks(current, next, false),
    });
    throw outcome.kind === "refused"
      ? outcome.refusal
      : Object.assign(new Error("Not an error: replayed."), { name: "IdempotentReplay" });
  }

  function letHandlerRun(request: MiddyRequest, source: Source, run: Run, context: Context): void {
    const { invocation } = run.request;
    const isHttp = requestMethod(request.event, settings);
    const inPlaceOf = (response: unknown, outcome: Outcome): unknown => {
      const ours = source.respond(outcome);
      return isHttp && ours !== response
        ? withHeadersFromHooks(asResponse(ours), response as HttpResponse, false)
        : ours;
    };
    const noteHandlerEnded = (): void => {
      if (run.watch) run.watch.hasHandlerEnded = true;
    };
    const race = new TimeoutRace(context, noteHandlerEnded);
    const hasDeadline = invocation.remainingMs() < Infinity;

    request.context = withIdempotency(request.context, run.once);
    refuseAnswersThrough(request.context);
    const handlerContext = enterBeforeHandler(request, context, () => hasDeadline && race.listen());

    function endRun(exit: Exit): Promise<Outcome> {
      handlerContext.leave();
      if (!invocation.hasLeftHandlerRunning) noteHandlerEnded();
      return endOnce(run, exit);
    }

    replies.set(request, async (response, hook) => {
      isMiddyUnknown ||= hook === "after" && !handlerContext.isEntered();
      const exit: Exit = isMiddyUnknown ? thrown(invalidOptions(UNKNOWN_MIDDY)) : { kind: "result", result: response };
      return inPlaceOf(response, await endRun(exit));
    });
    let skippedTo: unknown;
    listenTo(request, {
      onResponse(response) {
        if (race.wasLostWith(response)) giveUpOnHandler(invocation);
      },
      onEarlyResponse(response) {
        skippedTo ??= takeReply(request)?.(response);
        return skippedTo ?? response;
      },
      onThrow(error) {
        if (!takeReply(request)) {
          handlerContext.leave();
          return undefined;
        }
        noteMiddyTimeout(error, invocation);
        // Started now, because an inner `onError` that throws would skip ours.
        const ended = endRun(thrown(error));
        replies.set(request, async (response) => {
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

  async function endRequest(request: MiddyRequest, hook?: "after"): Promise<void> {
    const reply = takeReply(request);
    if (reply) request.response = await reply(request.response, hook);
  }

  async function before(request: MiddyRequest): Promise<void> {
    if (isMiddyUnknown) throw invalidOptions(UNKNOWN_MIDDY);
    const invocation = invocationUnderMiddy(request.context);
    const source = sourceOf(request.event, settings, invocation.functionName);
    if (!source) return;
    const hooks = storing(source, settings);
    const begun = await begin({ settings, source, hooks, invocation, runsOnce: true });
    if (begun.kind !== "won") return respondAtOnce(request, source, begun);
    const { run } = begun;
    const started = await run.start().catch(thrown);
    if ("kind" in started) respondAtOnce(request, source, await endOnce(run, started));
    else letHandlerRun(request, source, run, started);
  }

  const link: MiddlewareLink = {
    settings,
    handOver(request, { resolve, reject }) {
      listenTo(request, { onThrow: reject });
      replies.set(request, (response) => {
        resolve(response);
        // The hooks outside the kit's would shape a response for a client, and there is none.
        request.earlyResponse = response ?? null;
        return response;
      });
    },
  };

  return {
    before: Object.assign(before, { [MIDDLEWARE]: link }),
    after: (request) => endRequest(request, "after"),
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
