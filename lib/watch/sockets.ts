// Holds a socket's write back until the runs that it counts against are ready for it.
import { type EventEmitter, errorMonitor } from "node:events";
import type { ClientRequest } from "node:http";
import { Socket } from "node:net";
import { type Context, currentContext, inContext, patchOnce, shared } from "./context.ts";
import { type Departure, departure, departureOfAnyRun } from "./gate.ts";
import { departureOfRequest, watchReplies } from "./node-http.ts";
import { changesNothing } from "./other-protocols.ts";
import { undiciSockets, watchUndici } from "./undici.ts";

/** A socket, with the members that Node gives it and does not declare. */
export interface NodeSocket extends Socket {
  server?: unknown;
  fd?: number;
  encrypted?: boolean;
  _secureEstablished?: boolean;
  _host?: string | null;
  _httpMessage?: ClientRequest | null;
}

type Chunk = string | Buffer;
type Done = (error?: Error | null) => void;

/** No more of a write is read. A longer one counts as an effect. */
const MOST_BYTES_READ = 65_536;

/** For each connection that is not HTTP, the writes that have had no reply yet. */
const otherConnections = new WeakMap<Socket, Departure[]>();
/** The sockets that have connected to something, each with the context in which it did. */
const dialled = new WeakMap<Socket, Context | undefined>();

export function watchSockets(): void {
  const { prototype } = Socket;
  patchOnce(prototype, () => {
    // A module often connects to its database before the handler is wrapped.
    shared().hasOtherConnection ||= activeSockets().some(isOtherConnection);
    watchUndici();
    watchReplies();

    const { _write, _writev, connect } = prototype;
    prototype._write = function (chunk: Chunk, encoding, done) {
      writeWhenCleared(this, [chunk], done, () => _write.call(this, chunk, encoding, done));
    };
    prototype._writev = function (buffered, done) {
      const chunks = buffered.map(({ chunk }) => chunk);
      writeWhenCleared(this, chunks, done, () => _writev?.call(this, buffered, done));
    };
    prototype.connect = function (this: Socket, ...args: unknown[]): Socket {
      const socket = Reflect.apply(connect, this, args);
      dialled.set(this, currentContext());
      noteConnecting(this);
      return socket;
    };
  });
}

export function activeSockets(): NodeSocket[] {
  const handles = (process as unknown as { _getActiveHandles(): NodeSocket[] })._getActiveHandles();
  return handles.filter((handle) => handle.remoteAddress && !handle.server);
}

/** Node shows no list of HTTP/2 sessions, but each leaves this listener on its socket. */
export function carriesHttp2(socket: Socket): boolean {
  return socket.listeners("close").some(({ name }) => name === "socketOnClose");
}

function writeWhenCleared(socket: NodeSocket, chunks: Chunk[], done: Done, write: () => void): void {
  const cleared = askToWrite(socket, chunks);
  function fail(error: Error): void {
    // A request that nobody listens to must not end the process.
    socket._httpMessage?.once("error", () => {});
    done(error);
  }
  if (cleared) cleared.then(write).catch(fail);
  else write();
}

function askToWrite(socket: NodeSocket, chunks: Chunk[]): Promise<unknown> | undefined {
  // Logs, and the answers of a server in this process, are no calls.
  if (socket.server || socket.fd === 1 || socket.fd === 2 || chunks.every(({ length }) => !length)) return undefined;

  const fromUndici = undiciSockets.get(socket);
  if (fromUndici) {
    const { cleared } = fromUndici;
    fromUndici.cleared = undefined;
    // What follows an upgrade, such as a WebSocket's frames, is another protocol.
    if (fromUndici.isUpgrading) undiciSockets.delete(socket);
    return cleared;
  }

  const written = (): string => startOf(chunks);
  const request = socket._httpMessage;
  if (request) noteWireRequest(socket);
  const trip = request ? departureOfRequest(request, written) : departureOfOtherWrite(socket, written);
  if (trip && !isConnected(socket)) {
    onceConnected(socket, (hasConnected) => {
      if (!hasConnected) trip.end(false);
      else if (!request) trip.wasCarriedOut ??= true;
    });
  }
  return trip?.askToLeave();
}

/** For the SDK, which judges a failed call by whether any of it can have left. */
function noteWireRequest(socket: NodeSocket): void {
  const wireRequests = currentContext()?.wireRequests;
  if (!wireRequests || wireRequests.length) return;
  const wire = { wasSent: isConnected(socket), isComplete: true };
  wireRequests.push(wire);
  if (wire.wasSent) return;
  onceConnected(socket, (hasConnected) => {
    wire.wasSent = hasConnected;
  });
}

function departureOfOtherWrite(socket: NodeSocket, written: () => string): Departure | undefined {
  if (!otherConnections.has(socket)) {
    // A proxy agent asks for its tunnel by hand. The request inside the tunnel is judged by itself.
    if (/^CONNECT \S+ HTTP\/1\.[01]\r\n/.test(written())) return undefined;
    adopt(socket);
  }
  // The pipes of a child process are sockets too, but never connect.
  const isToServer = dialled.has(socket) || socket.remoteAddress !== undefined;
  if (isToServer && !currentContext()?.isExempt) shared().hasOtherConnection = true;
  if (!shared().runs.size && !currentContext()?.run) return undefined;

  const name = `A connection to ${peerOf(socket)} that is not HTTP/1`;
  const trip = departureOfAnyRun({ name, isRead: changesNothing(written()), isOnSharedConnection: true });
  if (!trip) return undefined;
  if (isConnected(socket)) trip.wasCarriedOut = true;
  const unanswered = otherConnections.get(socket) ?? [];
  // A protocol that never replies would otherwise collect a departure for each write.
  if (unanswered.push(trip) > 100) unanswered.shift()?.end();
  return trip;
}

/**
 * A driver writes its next caller's command while it handles the last one's reply. That must not happen in the async
 * context of whoever opened the connection, which may be exempt.
 */
function adopt(socket: Socket): void {
  const unanswered: Departure[] = [];
  otherConnections.set(socket, unanswered);
  const { emit } = socket;
  socket.emit = (name: string, ...args: unknown[]): boolean => {
    const pass = (): boolean => Reflect.apply(emit, socket, [name, ...args]);
    if (name !== "data" && name !== "readable" && name !== "close") return pass();
    const answered = unanswered.splice(0);
    // A step that opens a connection talks over it in replies' listeners, as a handshake or SMTP does.
    const dialler = dialled.get(socket);
    try {
      return inContext(dialler?.isStep && dialler.isExempt ? dialler : undefined, pass);
    } finally {
      for (const trip of answered) trip.end();
    }
  };
}

/** Stripe's SDK and database drivers write only once they have connected. Until then the run is not quiet. */
function noteConnecting(socket: NodeSocket): void {
  const trip = departure({ name: "A new connection", isRead: true, isOnlyConnecting: true });
  if (!trip) return;
  trip.askToLeave();
  onceConnected(socket, () => trip.end());
}

function isConnected(socket: NodeSocket): boolean {
  return !socket.connecting && (!socket.encrypted || socket._secureEstablished === true);
}

function onceConnected(socket: NodeSocket, listen: (hasConnected: boolean) => void): void {
  const onFailure = (): void => listen(false);
  // A request tells of its own end on `error` or `close`, and must find its verdict there already.
  socket.prependOnceListener("close", onFailure);
  (socket as EventEmitter).prependOnceListener(errorMonitor, onFailure);
  socket.once(socket.encrypted ? "secureConnect" : "connect", () => {
    socket.off("close", onFailure).off(errorMonitor, onFailure);
    listen(true);
  });
}

function startOf(chunks: Chunk[]): string {
  let text = "";
  for (const chunk of chunks) {
    const room = MOST_BYTES_READ - text.length;
    const bytes = typeof chunk === "string" ? Buffer.from(chunk.slice(0, room)) : chunk;
    text += bytes.toString("latin1", 0, room);
    // The mark keeps what was cut off from passing for a whole message.
    if (text.length >= MOST_BYTES_READ) return `${text}…`;
  }
  return text;
}

function isOtherConnection(socket: NodeSocket): boolean {
  // `fetch` keeps its parser on its socket. An idle HTTP socket is not among the active handles.
  const isUndici = Object.getOwnPropertySymbols(socket).some(({ description }) => description === "parser");
  return !socket._httpMessage && !isUndici && !carriesHttp2(socket);
}

function peerOf(socket: NodeSocket): string {
  const host = socket._host ?? socket.remoteAddress;
  return host ? [host, socket.remotePort].filter(Boolean).join(":") : "a server";
}
