import type { Untyped } from "../../base/checks.ts";
import { withHeadersFromHooks } from "./headers.ts";

// Everything here leans on the order in which Middy 6 and 7 write to their request. test/adapters/middy.test.ts pins it.

export interface MiddyRequest<Event = Untyped, Context = Untyped> {
  event: Event;
  context: Context;
  response: Untyped;
  earlyResponse?: Untyped;
  error: Untyped;
}

interface Listeners {
  /** Told of each response before any hook sees it. */
  onResponse?(response: unknown): void;
  /** A hook returned a value, so Middy skips the remaining hooks, ours too. Middy returns, and so awaits, the result. */
  onEarlyResponse?(response: unknown): unknown;
  /** A hook is putting `next` in place of the response. The result is what takes that place. */
  onReplace?(current: Untyped, next: Untyped): unknown;
  /** Something threw, and Middy has just cleared the response. The result is what the `onError` hooks find there. */
  onThrow(error: unknown): unknown;
}

export function listenTo(request: MiddyRequest, listeners: Listeners): void {
  let { response, error } = request;
  let hasThrown = false;
  Object.defineProperties(request, {
    response: {
      get: () => response,
      set(value) {
        listeners.onResponse?.(value);
        if (hasThrown && listeners.onReplace) response = listeners.onReplace(response, value);
        else
          response = "earlyResponse" in request && listeners.onEarlyResponse ? listeners.onEarlyResponse(value) : value;
      },
    },
    error: {
      get: () => error,
      set(value) {
        error = value;
        // Error handlers replace the error with one of their own.
        if (!hasThrown) response = listeners.onThrow(value);
        hasThrown = true;
      },
    },
  });
}

/**
 * For the `onError` hooks that run after the kit has responded. One that gives the response another status, by replacing
 * or by editing it, took it for an error: from then on, hooks get a copy, of which only the CORS headers are kept.
 */
export function keepResponse(request: MiddyRequest): void {
  let shown = request.response;
  let ours = { ...shown, headers: { ...shown?.headers } };
  let isSpoiled = false;
  Object.defineProperty(request, "response", {
    get() {
      isSpoiled ||= shown?.statusCode !== ours.statusCode;
      if (isSpoiled) {
        ours = withHeadersFromHooks(ours, shown, false);
        shown = { ...ours, headers: { ...ours.headers } };
      }
      return shown;
    },
    set(next) {
      ours = withHeadersFromHooks(ours, shown, false);
      shown = next;
    },
  });
}
