// Real deaths: a process makes its call, and is killed before it can answer. A new process gets the retry.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http2";
import { expect, test } from "vitest";
import { answering, listen, setUpWatch } from "./bed.ts";
import { runInChild } from "./deaths.ts";

const kit = await setUpWatch();
const KILLED = { signal: "SIGKILL" };

async function providerFor(call) {
  if (!call.startsWith("HTTP/2")) return answering(200);
  const requests = [];
  const port = await listen(createServer((request, response) => response.end(`${requests.push(request.method)}`)));
  return { requests, url: `http://127.0.0.1:${port}` };
}

async function play(way, call, more = {}) {
  const [{ url, requests }, key] = [await providerFor(call), randomUUID()];
  return {
    send: (dies) => runInChild(kit, { way, call, url, key, dies, ...more }),
    effects: async () => requests.length + (await kit.ordersFor(key)).length,
  };
}

const HOLDABLE = ["a put", "a put through Bottleneck", "a put through Bluebird", "fetch", "axios", "Stripe's SDK"];
const UNHOLDABLE = ["HTTP/2", "execFileSync", "a worker"];

test.each([
  ...[...HOLDABLE, ...UNHOLDABLE].map((call) => ["the wrapper", call]),
  ["Middy 6", "a put"],
  ["Middy 7", "a put"],
  ["Middy 6", "a put through Bluebird"],
  ["Middy 7", "Stripe's SDK"],
  ["Middy 6", "execFileSync"],
  ["Middy 7", "HTTP/2"],
  ["Middy 7", "HTTP/2, on a session opened at load"],
])("under %s with no options, a death after %s holds the key", async (way, call) => {
  const { send, effects } = await play(way, call);
  expect(await send(true)).toEqual(KILLED);
  expect(await send(false)).toMatchObject({ code: "outcome_unknown" });
  expect(await effects()).toBe(1);
});

test.each(["fetch", "HTTP/2", "execFileSync"])("under capture, a death after %s holds the key", async (call) => {
  const { send, effects } = await play("the wrapper", call, { captures: true });
  expect(await send(true)).toEqual(KILLED);
  expect(await send(false)).toMatchObject({ code: "outcome_unknown" });
  expect(await effects()).toBe(1);
});

test.each(["the wrapper", "Middy 6", "Middy 7"])(
  "under %s and capture, a death after a put needs no operator",
  async (way) => {
    const { send, effects } = await play(way, "a put", { captures: true });
    expect([await send(true), await send(false)]).toEqual([KILLED, { code: "created" }]);
    expect(await effects()).toBe(1);
  },
);

test("with no options, a death after a read needs no operator", async () => {
  const { send } = await play("the wrapper", "a read");
  expect([await send(true), await send(false)]).toEqual([KILLED, { code: "created" }]);
});
