import type { Untyped } from "../../base/checks.ts";
import { invocationOf } from "../../base/invocation.ts";
import type { Span } from "../../base/trace.ts";
import type { Attempt } from "../../engine/attempt.ts";
import { begin } from "../../engine/claim.ts";
import { type IdempotencyOptions, settingsFrom } from "../../engine/options.ts";
import type { Outcome } from "../../engine/outcome.ts";
import { requestSpan, thrown } from "../../engine/run.ts";
import type { Source } from "../../engine/source.ts";
import { requestMethod, sourceOf } from "../../sources/detect.ts";
import { asResponse, type HttpResponse } from "../../sources/http/response.ts";
import type { IdempotentContext } from "../context.ts";
import { withIdempotency } from "../context.ts";
import { draftOf, withHeadersFromHooks } from "./headers.ts";
import { isMiddyTimeout, keepAnswer, type MiddyRequest, watch } from "./request.ts";

type Hook<Event, Input> = (request: MiddyRequest<Event, IdempotentContext<Input>>) => Promise<void>;

/** Fits `.use` of Middy 6 and 7 without importing either. */
export interface IdempotencyMiddleware<Event, Input> {
  before: Hook<Event, Input>;
  after: Hook<Event, Input>;
  onError: Hook<Event, Input>;
}

/** Gives the response to send in place of the one that the hooks so far have made. */
type Ending = (response: unknown) => unknown;

/** The Middy middleware. `.use` it after authorization, which a replay would otherwise skip. */
export function idempotency<Event = unknown, Input = unknown>(
  options: IdempotencyOptions<unknown extends Event ? Untyped : Event, Input> = {},
): IdempotencyMiddleware<Event, Input> {
  const settings = settingsFrom(options);
  // By request, since one process can serve many at once.
  const endings = new WeakMap<MiddyRequest, Ending>();

  function takeEnding(request: MiddyRequest): Ending | undefined {
    const ending = endings.get(request);
    endings.delete(request);
    return ending;
  }

  /** Returning from `before` would skip CORS. Throwing runs every `onError` hook, and each finds the answer in place. */
  function answerAtOnce(request: MiddyRequest, source: Source, outcome: Outcome): void {
    const answer = source.respond(outcome) as HttpResponse;
    if (!requestMethod(request.event, settings)) {
      request.earlyResponse = answer;
      return;
    }
    endings.set(request, (decorated) => withHeadersFromHooks(answer, decorated as HttpResponse, true));
    watch(request, {
      onThrow: () => draftOf(answer),
      // An error handler that does not look for a response first would turn a replay into a 500.
      onReplace: (current, next) =>
        next?.statusCode === answer.statusCode ? next : withHeadersFromHooks(current, next, false),
    });
    throw outcome.kind === "refused"
      ? outcome.refusal
      : Object.assign(new Error("Not an error: replayed."), { name: "IdempotentReplay" });
  }

  function letHandlerRun(request: MiddyRequest, source: Source, attempt: Attempt, span: Span): void {
    const isHttp = requestMethod(request.event, settings);
    const end = async (work: () => Promise<Outcome>): Promise<Outcome> => {
      const outcome = await span.run(work).catch(thrown);
      span.end(outcome.kind === "thrown");
      return outcome;
    };
    const inPlaceOf = (response: unknown, outcome: Outcome): unknown => {
      const answer = source.respond(outcome);
      return isHttp && answer !== response
        ? withHeadersFromHooks(asResponse(answer), response as HttpResponse, false)
        : answer;
    };

    request.context = withIdempotency(request.context, attempt.context);
    endings.set(request, async (response) => inPlaceOf(response, await end(() => attempt.finish(response))));
    let skippedTo: unknown;
    watch(request, {
      onEarlyResponse(response) {
        skippedTo ??= takeEnding(request)?.(response);
        return skippedTo ?? response;
      },
      onThrow(error) {
        if (!takeEnding(request)) return undefined;
        // Started now, because an inner `onError` that throws would skip ours.
        const ended = end(() => (isMiddyTimeout(error) ? attempt.abandon(thrown(error)) : attempt.fail(error)));
        endings.set(request, async (response) => {
          const outcome = await ended;
          if (outcome.kind === "thrown" && outcome.error === error) return response;
          // Middy takes `undefined` for an error that nobody handled.
          return inPlaceOf(response, outcome) ?? null;
        });
        // The kit will answer: CORS needs a response to decorate, and the error handler must not report a 500.
        return isHttp && attempt.isInterrupted ? { statusCode: 503, headers: {} } : undefined;
      },
    });
  }

  async function endRequest(request: MiddyRequest): Promise<void> {
    const ending = takeEnding(request);
    if (ending) request.response = await ending(request.response);
  }

  return {
    async before(request) {
      const source = sourceOf(request.event, settings);
      if (!source) return;
      const invocation = invocationOf(request.context);
      const span = requestSpan(settings, source, invocation);
      const begun = await span.run(() => begin(settings, source, invocation, span.context)).catch(thrown);
      if (begun.kind === "won") return letHandlerRun(request, source, begun.attempt, span);
      span.end(begun.kind === "thrown");
      answerAtOnce(request, source, begun);
    },
    after: endRequest,
    // Throwing from here would skip the other `onError` hooks.
    async onError(request) {
      const { response } = request;
      try {
        await endRequest(request);
        if (request.response !== response && requestMethod(request.event, settings)) keepAnswer(request);
      } catch (error) {
        request.response = undefined;
        request.error = error;
      }
    },
  };
}
