import { httpCall, isConnectionError, isRejection } from "./calls.ts";
import { currentContext, inContext, patchOnce } from "./context.ts";
import { type Departure, departure, mayBeWatched } from "./gate.ts";
import type { HttpRequest } from "./types.ts";

type FetchArguments = Parameters<typeof fetch>;

/**
 * The sockets see `fetch` too, but a pool that is full writes a queued request in the async context of
 * whichever request opened the connection. Here the caller is still known.
 */
export function watchFetch(): void {
  const real = globalThis.fetch;
  if (!real) return;
  patchOnce(globalThis, () => {
    globalThis.fetch = new Proxy(real, {
      apply(_real, self, args: FetchArguments) {
        const request = mayBeWatched() ? describe(...args) : undefined;
        const trip = request && departure(httpCall(request));
        const send = (...sent: FetchArguments): Promise<Response> => Reflect.apply(real, self, sent);
        return trip ? fetchWatched(trip, send, args) : send(...args);
      },
    });
  });
}

async function fetchWatched(trip: Departure, send: typeof fetch, args: FetchArguments): Promise<Response> {
  const wireRequests: (() => boolean)[] = [];
  const onWireRequest = (isComplete: () => boolean): void => void wireRequests.push(isComplete);
  const context = { ...currentContext(), isExempt: true, onWireRequest };
  let hasLeft = false;
  try {
    let sent = args;
    const cleared = trip.askToLeave();
    if (cleared) {
      // `fetch` reads its arguments at the call, and the handler may change them while this one waits.
      sent = [new Request(...args), { ...args[1], headers: undefined, body: undefined }];
      await cleared;
    }
    hasLeft = true;
    const response = await inContext(context, () => send(...sent));
    // After a redirect or a resend, the last reply says nothing of the first request.
    const isFirstReply = !response.redirected && wireRequests.length <= 1;
    trip.wasCarriedOut = !(isFirstReply && isRejection(trip.call, response.status));
    const reply = new WeakRef(response);
    const isArriving = (): boolean => !wireRequests.every((isComplete) => isComplete());
    // A body that nobody reads may never arrive in full.
    if (isArriving()) trip.isAwaited = () => reply.deref()?.bodyUsed === true && isArriving();
    else trip.end();
    return response;
  } catch (error) {
    const hasNotConnected = wireRequests.length <= 1 && isConnectionError((error as Error)?.cause);
    trip.end(hasLeft && !hasNotConnected);
    throw error;
  }
}

/** `undefined` for what `fetch` refuses, or answers without a network. */
function describe(resource: FetchArguments[0], options?: RequestInit): HttpRequest | undefined {
  const given: Partial<Request> = typeof resource === "object" && resource && "url" in resource ? resource : {};
  const address = given.url ?? `${resource}`;
  if (!URL.canParse(address)) return undefined;
  const { protocol, host, pathname } = new URL(address);
  if (protocol !== "http:" && protocol !== "https:") return undefined;
  let headers: Headers;
  try {
    headers = new Headers(options?.headers ?? given.headers);
  } catch {
    return undefined;
  }
  const body = options?.body;
  return {
    method: `${options?.method ?? given.method ?? "GET"}`.toUpperCase(),
    host,
    path: pathname,
    header: (name) => headers.get(name) ?? undefined,
    body: () => (typeof body === "string" || body instanceof URLSearchParams ? `${body}` : ""),
  };
}
