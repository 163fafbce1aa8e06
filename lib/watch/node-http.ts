// The requests of node:http and node:https, which axios, Stripe's SDK and most other clients use.
import { subscribe } from "node:diagnostics_channel";
import type { ClientRequest, IncomingMessage } from "node:http";
import { httpCall, isRejection } from "./calls.ts";
import { type Departure, departure, mayBeWatched } from "./gate.ts";

/** `undefined` for a request that has been seen, and that no run cares about. */
const trips = new WeakMap<ClientRequest, Departure | undefined>();

export function watchReplies(): void {
  // A listener for `response` would stop Node from discarding a reply that nobody else listens for.
  subscribe("http.client.response.finish", (event) => {
    const { request, response } = event as { request: ClientRequest; response: IncomingMessage };
    const trip = trips.get(request);
    if (!trip) return;
    trip.wasCarriedOut ??= !isRejection(trip.call, response.statusCode ?? 0);
    // A body that nobody reads may never arrive in full.
    trip.isAwaited = () => response.readableFlowing !== null && !response.complete;
  });
}

/** Gives a departure for the first write of a request only. `written` gives the start of that write. */
export function departureOfRequest(request: ClientRequest, written: () => string): Departure | undefined {
  if (trips.has(request)) return undefined;
  const trip = mayBeWatched() ? departure(callOf(request, written)) : undefined;
  trips.set(request, trip);
  if (trip) request.once("close", () => trip.end());
  return trip;
}

function callOf(request: ClientRequest, written: () => string): ReturnType<typeof httpCall> {
  const header = (name: string): string | undefined => request.getHeader(name)?.toString();
  return httpCall({
    method: request.method,
    host: header("host") ?? request.host,
    // A request through a proxy names its whole URL.
    path: request.path.replace(/^https?:\/\/[^/]+/, "").split("?")[0] ?? "",
    header,
    body: () => written().split("\r\n\r\n")[1] ?? "",
  });
}
