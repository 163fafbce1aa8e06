// Holds a socket's write back until the request that makes it has committed what is pending.
import { subscribe } from "node:diagnostics_channel";
import { Socket } from "node:net";
import type { Untyped } from "../../base/checks.ts";
import { httpCall } from "../calls.ts";
import { admitAll, type Context, currentRun, isUncaptured, openRuns, patchOnce, shared } from "../process.ts";

/** Node's own limit on a request's line and headers. */
const HEAD_BYTES = 16_384;
const REQUEST_LINE = /^([A-Z-]+) \S+(?: HTTP\/1\.[01]\r\n|$)/;

const NOT_HTTP = "a connection that is not HTTP/1";

const speaksHttp = new WeakSet<Socket>();
/** For a request of undici, and then for the socket that is about to send it: the context of its caller. */
const callers = new WeakMap<object, Context>();

export function gateSockets(): void {
  const prototype: Untyped = Socket.prototype;
  patchOnce(prototype, () => {
    // A module often connects to its database before the handler is wrapped.
    if ((process as Untyped)._getActiveHandles().some(isOtherConnection)) shared().uncancellable ??= NOT_HTTP;
    // undici, which is behind `fetch`, writes a request that had to wait in the context of its connection.
    subscribe("undici:request:create", ({ request }: Untyped) => callers.set(request, shared().context.getStore()));
    subscribe("undici:client:sendHeaders", ({ request, socket }: Untyped) => callers.set(socket, callers.get(request)));
    for (const name of ["_write", "_writev"]) {
      const real = prototype[name];
      prototype[name] = function (this: Socket, ...args: Untyped[]): void {
        const admitted = admit(this, name === "_write" ? args[0] : args[0][0].chunk);
        const done: (error: unknown) => void = args.at(-1);
        const fail = (error: unknown): void => {
          // A request that nobody listens to must not end the process.
          (this as Untyped)._httpMessage?.once("error", () => {});
          done(error);
        };
        if (admitted) admitted.then(() => real.apply(this, args)).catch(fail);
        else real.apply(this, args);
      };
    }
  });
}

function admit(socket: Socket, chunk: string | Buffer): Promise<unknown> | undefined {
  const { server, fd, _httpMessage } = socket as Untyped;
  // Logs, and the answers of a server in this process, are no calls.
  if (server || fd === 1 || fd === 2 || !chunk.length) return undefined;
  const head = typeof chunk === "string" ? chunk.slice(0, HEAD_BYTES) : chunk.toString("latin1", 0, HEAD_BYTES);
  const [line, method] = REQUEST_LINE.exec(head) ?? [];
  if (method && (line?.endsWith("\n") || head.length === HEAD_BYTES)) {
    const header = (name: string): string | undefined =>
      new RegExp(`\r\n${name}: *([^\r]*)`, "i").exec(head.split("\r\n\r\n", 1)[0] as string)?.[1];
    // What follows an upgrade, such as a WebSocket's frames, is another protocol.
    if (header("upgrade")) speaksHttp.delete(socket);
    else speaksHttp.add(socket);
    const run = callers.has(socket) ? callers.get(socket) : shared().context.getStore();
    if (!run || run === "uncaptured") return undefined;
    const call = httpCall(method, header("host") ?? peerOf(socket), header("x-amz-target"));
    // Node's agents keep the caller's context. Another pool may write in that of a request that ended long ago.
    return admitAll(call, run, run.hasEnded && !_httpMessage ? openRuns() : []);
  }
  // The rest of a request whose head has passed.
  if (speaksHttp.has(socket) || _httpMessage || isUncaptured()) return undefined;

  // Database drivers queue commands, and write them in any context or none: every running request may be the caller.
  const name = `A connection to ${peerOf(socket)} that is not HTTP/1`;
  shared().uncancellable ??= NOT_HTTP;
  const run = currentRun();
  // A driver also reconnects in the context of the run that first used it, which must not fail its calls for ever.
  return admitAll({ name, isRead: false }, run?.hasEnded ? undefined : run, openRuns());
}

function isOtherConnection(handle: Untyped): boolean {
  if (!handle.remoteAddress || handle.server || handle._httpMessage) return false;
  // `fetch` keeps its parser on its socket. An idle HTTP socket is not among the active handles.
  return !Object.getOwnPropertySymbols(handle).some(({ description }) => description === "parser");
}

function peerOf(socket: Socket): string {
  const host = (socket as Untyped)._host ?? socket.remoteAddress;
  return host ? [host, socket.remotePort].filter(Boolean).join(":") : "a server";
}
