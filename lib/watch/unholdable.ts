// HTTP/2, child processes, workers and some drivers send from native code, where nothing can be held back.
import childProcess, { ChildProcess } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import type { EventEmitter } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import http2, { type ClientHttp2Session, type ClientHttp2Stream, type OutgoingHttpHeaders } from "node:http2";
import { syncBuiltinESMExports } from "node:module";
import { PassThrough } from "node:stream";
import { Worker } from "node:worker_threads";
import { httpCall, isRejection } from "./calls.ts";
import { currentContext, openRuns, patchOnce, shared } from "./context.ts";
import { Departure, departure } from "./gate.ts";
import { activeSockets, carriesHttp2 } from "./sockets.ts";
import { isExporting } from "./telemetry.ts";
import type { OutsideCall } from "./types.ts";

/** By a part of the path of its binary. */
const NATIVE_DRIVERS: Record<string, string> = {
  query_engine: "Prisma's engine",
  "/libpq/": "pg-native",
  oracledb: "oracledb",
  librdkafka: "a Kafka client",
  "kafka-javascript": "a Kafka client",
  couchbase: "Couchbase's client",
  odbc: "an ODBC driver",
  msnodesqlv8: "msnodesqlv8",
};
const LOADED_LIBRARIES = "/proc/self/maps";

/** The streams that later writes add nothing to: reads, telemetry and exempt calls. */
const harmlessStreams = new WeakSet<object>();

export function watchUnholdable(): void {
  patchOnce(ChildProcess, () => {
    watchHttp2();
    watchProcessesAndThreads();
    watchNativeDrivers();
    syncBuiltinESMExports();
  });
}

export function hasOpenSession(): boolean {
  return shared().sessions.size > 0;
}

function noteSession(session: EventEmitter): void {
  const { sessions } = shared();
  if (!sessions.has(session)) session.once("close", () => sessions.delete(session));
  sessions.add(session);
}

function watchHttp2(): void {
  for (const socket of activeSockets().filter(carriesHttp2)) noteSession(socket);

  // Node exports neither the class of sessions nor that of streams.
  const sample = http2.connect("http://127.0.0.1", { createConnection: () => new PassThrough() });
  const sampleStream = sample.on("error", () => {}).request();
  sampleStream.on("error", () => {});
  sample.destroy();

  around(http2, "connect", (connect) => {
    const session = connect() as ClientHttp2Session;
    if (!currentContext()?.isExempt && !isExporting()) noteSession(session);
    return session;
  });
  around(Object.getPrototypeOf(sample), "request", (request, session, [headers]) =>
    openStream(
      request as () => ClientHttp2Stream,
      session as ClientHttp2Session,
      (headers ?? {}) as OutgoingHttpHeaders,
    ),
  );
  // A stream that stays open, as gRPC's can, carries the calls of later requests.
  around(Object.getPrototypeOf(sampleStream), "write", (write, stream) => {
    if (!harmlessStreams.has(stream)) leaveAtOnce("an HTTP/2 connection");
    return write();
  });
}

function openStream(
  request: () => ClientHttp2Stream,
  session: ClientHttp2Session,
  headers: OutgoingHttpHeaders,
): ClientHttp2Stream {
  const header = (name: string): string | undefined => headers[name]?.toString();
  const path = header(":path")?.split("?")[0] ?? "/";
  const described = httpCall({ method: header(":method") ?? "GET", host: "", path, header, body: () => "" });
  const isExempt = !described || currentContext()?.isExempt || isExporting();
  if (isExempt) shared().sessions.delete(session);
  else if (!described.isRead) noteSession(session);

  const trip = isExempt ? undefined : departure(callThrough("an HTTP/2 connection", described.isRead));
  trip?.leaveAtOnce();
  const stream = request();
  if (isExempt || described.isRead) harmlessStreams.add(stream);
  if (!trip) return stream;
  // What this run writes to its own stream is part of this one call.
  harmlessStreams.add(stream);
  stream.once("response", (reply) => {
    trip.wasCarriedOut ??= !isRejection(trip.call, reply[":status"] ?? 0);
    if (!described?.isRead) harmlessStreams.delete(stream);
  });
  // A stream is pending until its session has connected.
  return stream.once("close", () => trip.end(!stream.pending));
}

function watchProcessesAndThreads(): void {
  const spawn = (start: () => unknown): unknown => {
    leaveAtOnce("a child process");
    return start();
  };
  around(ChildProcess.prototype, "spawn", spawn);
  for (const name of ["spawnSync", "execSync", "execFileSync"]) around(childProcess, name, spawn);

  around(Worker.prototype, "postMessage", (post, worker) => {
    if (!isLoaderThread(worker)) leaveAtOnce("a worker thread");
    return post();
  });
  subscribe("worker_threads", (event) => {
    const { worker } = event as { worker: Worker };
    try {
      if (!isLoaderThread(worker)) leaveAtOnce("a worker thread");
    } catch {
      // The thread has not run any code yet. A subscriber cannot throw to the caller.
      worker.terminate();
    }
  });
}

/** Node runs the hooks of `import`, such as tsx's, in a thread of its own. */
function isLoaderThread(worker: object): boolean {
  return worker.constructor.name === "InternalWorker";
}

function watchNativeDrivers(): void {
  // Prisma loads its engine without `require`, so only the operating system knows all that is loaded. Lambda is Linux.
  if (existsSync(LOADED_LIBRARIES)) {
    const lines = readFileSync(LOADED_LIBRARIES, "latin1").split("\n");
    shared().nativeDriver ??= driverAmong(lines.filter((line) => line.endsWith(".node")).join("\n"));
  }
  around(process, "dlopen", (load, _process, [, path]) => {
    const loaded = load();
    const driver = driverAmong(`${path}`);
    if (!driver) return loaded;
    shared().nativeDriver = driver;
    // The driver's calls cannot be seen, let alone refused, so the runs that are open are marked before it makes any.
    const trip = new Departure({ ...callThrough(driver), isNativeDriver: true }, openRuns(), undefined);
    try {
      trip.leaveAtOnce();
    } catch {
      // A run that was stopped has been refused. Failing the load for it would break the driver for every request.
    }
    trip.end();
    return loaded;
  });
}

function driverAmong(paths: string): string | undefined {
  return Object.entries(NATIVE_DRIVERS).find(([part]) => paths.includes(part))?.[1];
}

export function callThrough(what: string, isRead = false): OutsideCall {
  return { name: `A call through ${what}`, isRead };
}

/** Throws if the call must not be made. */
function leaveAtOnce(what: string): void {
  const trip = departure(callThrough(what));
  trip?.leaveAtOnce();
  trip?.end();
}

/** A proxy keeps what hangs on the real function, such as its promisified form. */
function around(
  owner: object,
  name: string,
  wrap: (real: () => unknown, self: object, args: unknown[]) => unknown,
): void {
  const proxy = new Proxy(Reflect.get(owner, name), {
    apply: (real, self, args) => wrap(() => Reflect.apply(real, self, args), self, args),
  });
  Reflect.set(owner, name, proxy);
}
