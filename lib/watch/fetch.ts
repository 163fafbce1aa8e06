import { httpCall, isRejection, mayHaveArrived } from "./calls.ts";
import { exempt, patchOnce, type WireRequest } from "./context.ts";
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
      apply(_real, self, given: FetchArguments) {
        const send = (...sent: FetchArguments): Promise<Response> => Reflect.apply(real, self, sent);
        if (!mayBeWatched()) return send(...given);
        const args = withLastingHeaders(given);
        const request = describe(...args);
        const trip = request && departure(httpCall(request));
        return trip ? fetchWatched(trip, send, args) : send(...args);
      },
    });
  });
}

/** Headers can be given as an iterator, which reading them here would use up. */
function withLastingHeaders(args: FetchArguments): FetchArguments {
  const [resource, options] = args;
  const headers = options?.headers as Partial<Iterator<unknown>> | undefined;
  if (typeof headers?.next !== "function") return args;
  return [resource, { ...options, headers: [...(headers as Iterable<[string, string]>)] }];
}

async function fetchWatched(trip: Departure, send: typeof fetch, args: FetchArguments): Promise<Response> {
  const wireRequests: WireRequest[] = [];
  const [resource, options] = args;
  const signal = options?.signal ?? (resource as Partial<Request>).signal;
  // A streamed body runs the handler's code, which must stay watched. The sockets then count this call a second time.
  const isStreamed = Symbol.asyncIterator in Object(options?.body);
  let hasLeft = false;
  try {
    let sent = args;
    const cleared = trip.askToLeave();
    if (cleared) {
      // `fetch` reads its arguments at the call, and the handler may change them while this one waits.
      sent = [new Request(resource, options), { ...options, headers: undefined, body: undefined }];
      await cleared;
    }
    hasLeft = !signal?.aborted;
    const response = await (isStreamed ? send(...sent) : exempt(() => send(...sent), wireRequests));
    // After a redirect or a resend, the last reply says nothing of the first request.
    const isFirstReply = !response.redirected && wireRequests.length <= 1;
    trip.wasCarriedOut = !(isFirstReply && isRejection(trip.call, response.status));
    const reply = new WeakRef(response);
    const isArriving = (): boolean => wireRequests.some(({ isComplete }) => !isComplete);
    // A body that nobody reads may never arrive in full.
    if (isArriving()) trip.isAwaited = () => reply.deref()?.bodyUsed === true && isArriving();
    else trip.end();
    return response;
  } catch (error) {
    trip.end(hasLeft && mayHaveArrived(wireRequests, (error as Error | undefined)?.cause));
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
