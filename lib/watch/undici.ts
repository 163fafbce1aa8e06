// undici is behind `fetch`, and libraries also call it directly. It tells of each request on diagnostics channels.
import { subscribe } from "node:diagnostics_channel";
import type { Socket } from "node:net";
import { httpCall, isRejection } from "./calls.ts";
import { currentContext, type WireRequest } from "./context.ts";
import { type Departure, departure, mayBeWatched } from "./gate.ts";
import type { HttpRequest } from "./types.ts";

interface UndiciRequest {
  method: string;
  origin: string | URL;
  path: string;
  /** Names and values in turn. Before undici 6 they were lines of text. */
  headers: string[] | string;
  contentType?: string | null;
  body: unknown;
  upgrade?: string | null;
}

interface UndiciEvent {
  request: UndiciRequest;
  socket: Socket;
  response: { statusCode: number };
}

interface Watched {
  trip: Departure;
  cleared: Promise<unknown> | undefined;
}

/** What the next write to a socket must wait for, and whether the socket still speaks HTTP after it. */
export interface UndiciSocket {
  cleared: Promise<unknown> | undefined;
  isUpgrading: boolean;
}

export const undiciSockets: WeakMap<Socket, UndiciSocket> = new WeakMap();
const watched = new WeakMap<UndiciRequest, Watched>();
const wires = new WeakMap<UndiciRequest, WireRequest>();

export function watchUndici(): void {
  on("request:create", ({ request }) => {
    const wire = { wasSent: false, isComplete: false };
    wires.set(request, wire);
    currentContext()?.wireRequests?.push(wire);
    const trip = mayBeWatched() ? departure(httpCall(describe(request))) : undefined;
    if (trip) watched.set(request, { trip, cleared: trip.askToLeave() });
  });
  on("client:sendHeaders", ({ request, socket }) => {
    const found = watched.get(request);
    const wire = wires.get(request);
    if (wire) wire.wasSent = true;
    // With pipelining, one write can hold several requests.
    const waits = [undiciSockets.get(socket)?.cleared, found?.cleared].filter(Boolean);
    undiciSockets.set(socket, {
      cleared: waits.length ? Promise.all(waits) : undefined,
      isUpgrading: Boolean(request.upgrade),
    });
    // No later event tells of a request that has been upgraded.
    if (request.upgrade) found?.trip.end();
  });
  on("request:headers", ({ request, response }) => {
    const trip = watched.get(request)?.trip;
    if (trip && response.statusCode >= 200) trip.wasCarriedOut ??= !isRejection(trip.call, response.statusCode);
  });
  for (const name of ["request:trailers", "request:error"]) {
    on(name, ({ request }) => {
      const wire = wires.get(request);
      if (wire) wire.isComplete = true;
      watched.get(request)?.trip.end(wire?.wasSent);
    });
  }
}

function on(name: string, listen: (event: UndiciEvent) => void): void {
  subscribe(`undici:${name}`, (event) => listen(event as UndiciEvent));
}

function describe({ method, origin, path, headers, contentType, body }: UndiciRequest): HttpRequest {
  const fields = typeof headers === "string" ? headers.split(/: |\r\n/) : (headers ?? []);
  function header(name: string): string | undefined {
    const at = fields.findIndex((field, place) => place % 2 === 0 && `${field}`.toLowerCase() === name);
    if (at >= 0) return `${fields[at + 1]}`;
    return (name === "content-type" && contentType) || undefined;
  }
  return {
    method: method.toUpperCase(),
    host: `${origin}`.replace(/^\w+:\/\/|\/$/g, ""),
    path: path.split("?")[0] ?? "",
    header,
    body: () => (Buffer.isBuffer(body) ? body.toString("latin1", 0, 16_384) : ""),
  };
}
