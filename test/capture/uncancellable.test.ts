import { execFile, execFileSync } from "node:child_process";
import { randomUUID as newId } from "node:crypto";
import { once } from "node:events";
import http2 from "node:http2";
import net from "node:net";
import { promisify } from "node:util";
import { Worker } from "node:worker_threads";
import { uncaptured } from "lambda-idempotency-kit/capture";
import { afterAll, beforeEach, describe, expect, test } from "vitest";
import { shared } from "../../lib/watch/context.ts";
import { bodyOf } from "../support/kit.ts";
import { ok, setUpCapture } from "./bed.ts";

const { captured, put, lock, stored } = await setUpCapture();

async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  afterAll(() => void server.close());
  return server.address().port;
}
const echoPort = await listen(net.createServer((socket) => socket.on("error", () => {}).pipe(socket)));
const http2Port = await listen(http2.createServer((_request, response) => response.end()));

const USES = {
  async "a connection that is not HTTP/1"() {
    const socket = net.connect(echoPort, "127.0.0.1");
    socket.write("PING\r\n");
    await once(socket, "data").finally(() => socket.destroy());
  },
  async "an HTTP/2 connection"() {
    const session = http2.connect(`http://127.0.0.1:${http2Port}`);
    try {
      await once(session.request({ ":method": "POST" }).end(), "response");
    } finally {
      session.destroy();
    }
  },
  "a child process": () => promisify(execFile)("true"),
  "a child process, waited for": async () => execFileSync("true"),
  async "a worker thread"() {
    const workerData = new Int32Array(new SharedArrayBuffer(4));
    await once(new Worker('require("worker_threads").workerData[0] = 1', { eval: true, workerData }), "exit");
    if (!workerData[0]) throw new Error("It never ran.");
  },
};

// Each test stands for a new process.
beforeEach(() => {
  shared().hasOtherConnection = false;
});

describe.each(Object.entries(USES))("%s", (name, use) => {
  const isSocket = name === "a connection that is not HTTP/1";

  if (!isSocket)
    test("once used outside a request, changes nothing for capture", async () => {
      const id = newId();
      const { run, reasons } = captured(async () => {
        await lock(id);
        return ok({ early: await stored(id) });
      });
      await use();
      expect({ body: bodyOf(await run()), reasons: reasons() }).toEqual({ body: {}, reasons: [] });
    });

  if (isSocket)
    test("once used, makes a conditional write step aside, and leaves a plain one pending", async () => {
      const [plain, locked] = [newId(), newId()];
      const { run, reasons } = captured(async () => {
        await put({ id: plain });
        const early = await stored(plain);
        await lock(locked);
        return ok({ early, locked: await stored(locked) });
      });
      await use();
      expect(bodyOf(await run())).toEqual({ locked: { id: locked } });
      expect(reasons()).toEqual([expect.stringContaining(`has used ${name.split(",")[0]}`)]);
    });

  test("is ignored inside uncaptured", async () => {
    const { run, reasons } = captured(() => uncaptured(use).then(() => lock(newId()).then(() => ok())));
    expect(await run()).toMatchObject({ statusCode: 200 });
    expect(reasons()).toEqual([]);
  });

  test("at its first use, is not reached by a handler that has lost its lock", async () => {
    const id = newId();
    let uses = 0;
    const { run } = captured(async () => {
      if (await lock(id).then(() => false, Boolean)) return { statusCode: 409 };
      await uncaptured(() => put({ id }));
      await use();
      uses++;
      return ok();
    });
    expect({ status: (await run()).statusCode, uses }).toEqual({ status: 409, uses: 0 });
  });

  test("comes after the write before it", async () => {
    const id = newId();
    const { run, reasons } = captured(async () => {
      await put({ id });
      await use();
      return ok(await stored(id));
    });
    expect(bodyOf(await run())).toEqual({ id });
    expect(reasons()).toHaveLength(1);
  });
});

test("a plain put with a bad key fails at the call, and the module's connection survives it", async () => {
  const socket = net.connect(echoPort, "127.0.0.1");
  const ping = () => {
    socket.write("PING\r\n");
    return once(socket, "data");
  };
  await ping();
  const { run } = captured(async () => {
    const { name } = await put({ id: 7 }).catch((error) => error);
    await ping();
    return ok({ name });
  });
  expect(bodyOf(await run().finally(() => socket.destroy()))).toEqual({ name: "ValidationException" });
}, 20_000);
