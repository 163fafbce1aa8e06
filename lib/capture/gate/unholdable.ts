// HTTP/2, child processes and workers send from native code, where nothing can be held back.
import childProcess, { ChildProcess } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { connect } from "node:http2";
import { syncBuiltinESMExports } from "node:module";
import { PassThrough } from "node:stream";
import { Worker } from "node:worker_threads";
import type { Untyped } from "../../base/checks.ts";
import { currentRun, isUncaptured, patchOnce, shared, uncaptured } from "../process.ts";

export function watchUnholdable(): void {
  patchOnce(ChildProcess, () => {
    // Node does not export the class of sessions.
    const sample = uncaptured(() => connect("http://127.0.0.1", { createConnection: () => new PassThrough() }));
    sample.on("error", () => {}).destroy();
    watch(Object.getPrototypeOf(sample), "request", "an HTTP/2 connection");
    watch(ChildProcess.prototype, "spawn", "a child process");
    for (const name of ["spawnSync", "execSync", "execFileSync"]) watch(childProcess, name, "a child process");
    syncBuiltinESMExports();
    watch(Worker.prototype, "postMessage", "a worker thread");
    subscribe("worker_threads", ({ worker }: Untyped) => {
      // The thread has not run any code yet. A subscriber cannot throw to the caller.
      if (notice("a worker thread")) worker.terminate();
    });
  });
}

function watch(owner: Untyped, name: string, what: string): void {
  owner[name] = new Proxy(owner[name], {
    apply(real, self, args) {
      const refusal = notice(what);
      if (refusal) throw refusal;
      return Reflect.apply(real, self, args);
    },
  });
}

/** Gives an error if the call must not be made. */
function notice(what: string): Error | undefined {
  if (isUncaptured()) return undefined;
  shared().uncancellable ??= what;
  return currentRun()?.admitAtOnce({ name: `A call through ${what}`, isRead: false });
}
