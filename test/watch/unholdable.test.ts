// Calls that leave from native code.
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, mkdtempSync, rmSync } from "node:fs";
import http2 from "node:http2";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Worker } from "node:worker_threads";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { expect, onTestFinished, test } from "vitest";
import { filesIn } from "../support/files.ts";
import { CREATED, down, listen, setUpWatch } from "./bed.ts";

const { protect, runsAgainAfter, save, ordersFor } = await setUpWatch();
// The process is patched once the first handler is wrapped.
protect(down);

async function openSession(status = 200) {
  const server = http2.createServer((request, response) => {
    response.writeHead(status);
    request.pipe(response);
  });
  const session = http2.connect(`http://127.0.0.1:${await listen(server)}`);
  onTestFinished(() => session.destroy());
  return session.on("error", () => {});
}

test("the first child process stops its run, and later requests of that handler are marked in advance", async () => {
  const service = protect(() => {
    execFileSync("true");
    return CREATED;
  });
  expect([await service.send(randomUUID()), service.runs]).toEqual([CREATED, 2]);
  service.calls.length = 0;
  expect([await service.send(), service.runs]).toEqual([CREATED, 3]);
  expect(service.calls).toEqual(["PutItem", "UpdateItem"]);
});

test("a child process after a put needs no second run", async () => {
  const service = protect(async (_event, { idempotency: once }) => {
    await save(once.key);
    execFileSync("true");
    return CREATED;
  });
  expect([await service.send(), service.runs]).toEqual([CREATED, 1]);
});

test("a put that is under way when its run is stopped is made once", async () => {
  const service = protect(async (_event, { idempotency: once }) => {
    const saved = save(once.key);
    execFileSync("true");
    return saved.then(() => CREATED);
  });
  expect(await service.send()).toEqual(CREATED);
  expect(await ordersFor(service.key)).toHaveLength(1);
});

test("a handler that catches the error of its stopped call does not get its answer stored", async () => {
  const service = protect(() => {
    try {
      return { statusCode: 201, body: `${execFileSync("echo", ["done"])}` };
    } catch {
      return { statusCode: 400 };
    }
  });
  expect(await service.send()).toEqual({ statusCode: 201, body: "done\n" });
});

test("a worker that was started while no run was open changes nothing", async () => {
  const logger = new Worker("setInterval(() => {}, 1000)", { eval: true, execArgv: [] });
  onTestFinished(() => logger.terminate().then(() => {}));
  expect(await runsAgainAfter(() => {})).toBe(true);
  expect(await runsAgainAfter(() => logger.postMessage("work"))).toBe(false);
});

test.each([
  ["a POST", false, { ":method": "POST" }, 200],
  ["a POST that gets a 400", true, { ":method": "POST" }, 400],
  ["a GET", true, {}, 200],
  [
    "an export of spans",
    true,
    { ":method": "POST", ":path": "/opentelemetry.proto.collector.trace.v1.TraceService/Export" },
    200,
  ],
])("after %s over HTTP/2, a retry runs: %s", async (_name, runs, headers, status) => {
  const session = await openSession(status);
  expect(await runsAgainAfter(() => once(session.request(headers).end().resume(), "close"))).toBe(runs);
});

test("a write to an HTTP/2 stream that was opened at load is an effect", async () => {
  const stream = (await openSession()).request({ ":method": "POST" }).on("error", () => {});
  await once(stream, "response");
  expect(await runsAgainAfter(() => stream.write("charge") && once(stream, "data"))).toBe(false);
});

// Last, since a driver cannot be unloaded.
test("once a native driver is loaded, every run counts as changed, under capture too", async () => {
  const folder = mkdtempSync(join(tmpdir(), "driver-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  // Any addon will do: the kit knows a driver by its file's name. This one is a part of the test runner.
  const [addon] = ["node_modules/@rolldown", "node_modules/@oxc-resolver"]
    .flatMap((scope) => filesIn(scope, ".node"))
    .filter((file) => !file.includes("musl"));
  const engine = join(folder, "libquery_engine.so.node");
  copyFileSync(addon, engine);
  expect(await runsAgainAfter(() => process.dlopen({ exports: {} }, engine))).toBe(false);
  expect(await runsAgainAfter(() => {})).toBe(false);
  expect(await runsAgainAfter(() => {}, { capture: awsSdk() })).toBe(false);
  expect(await runsAgainAfter(() => {}, { afterCrash: "rerun" })).toBe(true);
});
