import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import http, { createServer } from "node:http";
import http2 from "node:http2";
import { text } from "node:stream/consumers";
import timers from "node:timers";
import { setTimeout as sleep } from "node:timers/promises";
import { DynamoDBClient, ListTablesCommand } from "@aws-sdk/client-dynamodb";
import { PutCommand } from "@aws-sdk/lib-dynamodb";
import middy from "@middy/core";
import { NodeHttp2Handler } from "@smithy/node-http-handler";
import { idempotency, idempotent, idempotentBatch } from "lambda-idempotency-kit";
import { crashAtEveryStep, httpApiEvent, sqsEvent } from "lambda-idempotency-kit/testing";
import Stripe from "stripe";
import { afterAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { listen } from "../../infra/local/listen.ts";
import { setUpKit } from "../support/kit.ts";

const { local, options, ordersTable, createOrder, ordersFor, eventsFor } = await setUpKit();
const event = (key) => httpApiEvent({ path: "/orders", key, body: { a: 1 } });
const oneOrder = async ({ key }) => expect(await ordersFor(key)).toHaveLength(1);

// A provider that never deduplicates. A POST records its body; a GET counts those that hold its query.
const received = [];
const timesSeen = (what) => received.filter((body) => body.includes(what)).length;
const provider = await listen(
  createServer(async (request, response) => {
    if (request.method === "POST") received.push(await text(request));
    response.end(JSON.stringify({ count: timesSeen(request.url.split("?")[1]) }));
  }),
);
afterAll(() => provider.stop());
const oneCall = ({ key }) => expect(timesSeen(key)).toBe(1);
const callProvider = (body) => fetch(provider.url, { method: "POST", body });
const RERUN = { ...options, afterCrash: "rerun" };
const putOrder = (key, id = randomUUID()) =>
  local.client.send(new PutCommand({ TableName: ordersTable, Item: { id, key } }));

async function ownWrite(_event, { idempotency: once }) {
  await putOrder(once.key);
  return { statusCode: 201 };
}

describe("crashAtEveryStep", () => {
  test("passes a handler that stages its writes, on the kit's default client", async () => {
    for (const [name, value] of Object.entries(local.env)) vi.stubEnv(name, value);
    const handler = middy()
      .use(idempotency({ observe() {} }))
      .handler(createOrder);
    const report = await crashAtEveryStep({
      handler,
      event,
      timeoutMs: 900_000,
      async check({ key, response, responses }) {
        expect(await ordersFor(key)).toEqual([{ id: JSON.parse(response.body).id, key }]);
        expect(await eventsFor(key)).toHaveLength(1);
        expect(responses.length).toBeGreaterThan(1);
        for (const { body } of responses) expect(body).toBe(response.body);
      },
    });
    expect(report).toEqual({
      calls: [`PutItem ${local.table}`, `TransactWriteItems ${local.table}, ${ordersTable}, ${local.outboxTable}`],
      runs: 8,
    });
  });

  const writesOutside = idempotent(ownWrite, RERUN);

  test("finds the double order of a handler that is wrongly said to be safe to rerun, and prints how", async () => {
    const error = await crashAtEveryStep({ handler: writesOutside, event, check: oneOrder }).catch((thrown) => thrown);
    expect(error.message.replaceAll(local.table.replace("idempotency", ""), "")).toContain(
      [
        "The handler fails when it freezes after call 1, PutItem idempotency.",
        "",
        "    0.0 s  attempt 1  PutItem idempotency -> 200",
        "    0.0 s  attempt 1  FREEZES",
        "   30.0 s  attempt 2  PutItem idempotency -> 400 ConditionalCheckFailedException",
        "   30.0 s  attempt 2  answers 409 request_in_progress",
      ].join("\n"),
    );
    expect(error.message).toMatch(/attempt 1 {2}wakes up\n.*attempt 1 {2}PutItem \S*orders -> 200/);
    expect(error.cause.name).toBe("AssertionError");
  });

  test("a wait of many minutes is not taken by the SDK for a wrong clock, which it would retry on", async () => {
    const test = { handler: writesOutside, event, check: oneOrder, timeoutMs: 900_000 };
    const { message } = await crashAtEveryStep(test).catch((thrown) => thrown);
    expect(message.match(/attempt 2 .*/g).map((line) => line.replace(local.table, "keys"))).toEqual([
      "attempt 2  PutItem keys -> 400 ConditionalCheckFailedException",
      "attempt 2  answers 409 request_in_progress",
    ]);
  });

  test("a dead attempt runs no catch, no finally and no timer", async () => {
    const reached = [];
    const handler = idempotent(async (_event, { idempotency: once }) => {
      const reach = (what) => reached.push(`${once.key} ${once.attempt} ${what}`);
      setTimeout(reach, 5, "timer");
      try {
        await callProvider(once.key);
      } finally {
        reach("finally");
      }
      return { statusCode: 201 };
    }, RERUN);
    const keys = [];
    await crashAtEveryStep({ handler, event, check: ({ key }) => keys.push(key) });
    // Two runs without a fault, four for the reservation, then the two deaths at the provider's call.
    for (const key of keys.slice(6, 8))
      expect(reached.filter((line) => line.startsWith(key))).toEqual([`${key} 2 finally`, `${key} 2 timer`]);
  });

  test("sees fetch: a bare call that may be rerun is made twice, and a step's once", async () => {
    const bare = idempotent(async (_event, { idempotency: once }) => (await callProvider(once.key)).json(), RERUN);
    await expect(crashAtEveryStep({ handler: bare, event, check: oneCall })).rejects.toThrow("POST / -> 200");

    const stepped = idempotent(
      (_event, { idempotency: once }) =>
        once.step("call", {
          run: async () => (await callProvider(once.key)).ok,
          async recover() {
            const { count } = await (await fetch(`${provider.url}?${once.key}`)).json();
            return count ? { done: true } : "not-done";
          },
          settleMs: 3_600_000,
        }),
      options,
    );
    expect(await crashAtEveryStep({ handler: stepped, event, check: oneCall })).toMatchObject({ runs: 20 });
  });

  test.each(["createNodeHttpClient", "createFetchHttpClient"])("sees Stripe's SDK with %s", async (kind) => {
    const { hostname: host, port } = new URL(provider.url);
    const stripe = new Stripe("sk_test_local", {
      host,
      port,
      protocol: "http",
      httpClient: Stripe[kind](),
      telemetry: false,
    });
    const handler = async (key) => stripe.customers.create({ name: key });
    await expect(crashAtEveryStep({ handler, event: (key) => key, check() {} })).resolves.toEqual({
      calls: ["POST /v1/customers"],
      runs: 4,
    });
    expect(received.at(-1)).toMatch(/^name=[\w-]{36}$/);
  });

  test("sees the AWS SDK over HTTP/2", async () => {
    const bodies = [];
    const sessions = [];
    const server = http2.createServer(async (request, response) => {
      bodies.push(await text(request));
      response.end('{"TableNames":["found"]}');
    });
    server.on("session", (session) => sessions.push(session));
    await EventEmitter.once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => {
      for (const session of sessions) session.destroy();
      server.close();
    });
    const client = new DynamoDBClient({
      ...local.clientConfig,
      endpoint: `http://127.0.0.1:${server.address().port}`,
      requestHandler: new NodeHttp2Handler({ disableConcurrentStreams: true }),
    });
    const sends = [];
    await crashAtEveryStep({
      handler: (key) => client.send(new ListTablesCommand({ ExclusiveStartTableName: key })),
      event: (key) => key,
      check({ key, response }) {
        expect(response.TableNames).toEqual(["found"]);
        sends.push(bodies.filter((body) => body.includes(key)).length);
      },
    });
    // A request and its duplicate, and one more for each fault but a death before the call.
    expect(sends).toEqual([2, 2, 2, 3, 3, 3]);
  });

  test("a handler's own sleep passes on the virtual clock", async () => {
    async function handler() {
      const before = new Date();
      await Promise.all([sleep(200), new Promise((done) => AbortSignal.timeout(300).addEventListener("abort", done))]);
      await callProvider("slept");
      return Date.now() - before;
    }
    await crashAtEveryStep({ handler, event: () => ({}), check: ({ response }) => expect(response).toBe(300) });
  });

  test("says so when the client never gets a final answer", async () => {
    const handler = idempotent(() => ({ statusCode: 503 }), options);
    await expect(crashAtEveryStep({ handler, event, check() {} })).rejects.toThrow("no final answer after 30 tries");
  });

  test("refuses a handler whose calls it cannot see", async () => {
    await expect(crashAtEveryStep({ handler: async () => 1, event, check() {} })).rejects.toThrow("no HTTP call");
  });

  test.each(["first", "at-commit"])("refuses an event that ignores its key, with reserve %s", async (reserve) => {
    const handler = idempotent(createOrder, { ...options, reserve });
    const crashing = crashAtEveryStep({ handler, event: () => event(`fixed-${reserve}`), check() {} });
    await expect(crashing).rejects.toThrow("use the key it is given");
  });

  test("sees an upload that waits for 100 Continue", async () => {
    const handler = (key) =>
      new Promise((resolve, reject) => {
        const request = http.request(provider.url, { method: "POST", headers: { Expect: "100-continue" } }, (reply) =>
          resolve(text(reply)),
        );
        request.on("continue", () => request.end(key)).on("error", reject);
      });
    const check = ({ key }) => expect(received).toContain(key);
    expect(await crashAtEveryStep({ handler, event: (key) => key, check })).toEqual({ calls: ["POST /"], runs: 4 });
  });

  test("leaves the process as it found it, after a failure too", async () => {
    const patched = () => [
      Date,
      Date.now,
      setTimeout,
      timers.setTimeout,
      sleep,
      globalThis[Symbol.for("undici.globalDispatcher.1")],
      http.Agent.prototype.addRequest,
    ];
    const before = patched();
    await expect(crashAtEveryStep({ handler: () => Promise.reject(1), event, check() {} })).rejects.toThrow("throws 1");
    expect(patched()).toEqual(before);
  });
});

describe("crashAtEveryStep, on keys that end held or failed", () => {
  const atMostOneOrder = async ({ key }) => expect((await ordersFor(key)).length).toBeLessThan(2);
  const atMostOneCall = ({ key }) => expect(timesSeen(key)).toBeLessThan(2);
  const charge = async (_event, { idempotency: once }) => (await callProvider(once.key)).json();
  const chargeOr502 = (...call) => charge(...call).catch(() => ({ statusCode: 502 }));
  const job = (key) => ({ id: key });

  test.each([
    ["a throw over HTTP", () => idempotent(charge, options), event],
    ["a 502", () => idempotent(chargeOr502, options), event],
    ["a throw under Middy", () => middy(charge).use(idempotency(options)), event],
    ["a throw off HTTP", () => idempotent(charge, { ...options, operation: "charge", key: ({ id }) => id }), job],
  ])(
    "with no options, %s leaves a failed key and a death a held one, and nothing is doubled",
    async (_, make, event) => {
      const states = [];
      function checkStuck(run) {
        states.push(run.state);
        atMostOneCall(run);
      }
      const report = await crashAtEveryStep({ handler: make(), event, check: oneCall, checkStuck });
      expect(report.failed).toEqual(["loses the reply to call 2, POST /"]);
      expect(report.held).toEqual([
        `dies after call 1, PutItem ${local.table}`,
        "dies before call 2, POST /",
        "dies after call 2, POST /",
        `dies before call 3, UpdateItem ${local.table}`,
      ]);
      expect(states).toEqual(["held", "held", "held", "failed", "held"]);
      expect(report.runs).toBe(7);
      expect(report).not.toHaveProperty("safeToRerun");
    },
  );

  test("`checkStuck` catches a handler that doubles its own call and then dies", async () => {
    const handler = idempotent((...call) => charge(...call).then(() => charge(...call)), options);
    const crashing = crashAtEveryStep({ handler, event, check() {}, checkStuck: atMostOneCall });
    await expect(crashing).rejects.toThrow(/when it dies after call 3, POST.*answers 503 outcome_unknown/s);
  });

  test("a handler that fails with no fault does not pass unchecked", async () => {
    const handler = idempotent((...call) => charge(...call).then(() => ({ statusCode: 500 })), options);
    await expect(crashAtEveryStep({ handler, event, check() {} })).rejects.toThrow(/without any fault.*key is failed/s);
  });

  test("a batch goes on until its other records are done", async () => {
    const handler = idempotentBatch(({ body }) => putOrder(body), {
      ...options,
      operation: "orders.store",
      onError() {},
    });
    const countsOf = (key) => Promise.all(["a", "b"].map(async (name) => (await ordersFor(`${key} ${name}`)).length));
    const { held } = await crashAtEveryStep({
      handler,
      event: (key) => sqsEvent([`${key} a`, `${key} b`]),
      check: async ({ key }) => expect(await countsOf(key)).toEqual([1, 1]),
      checkStuck: async ({ key }) => expect(Math.max(...(await countsOf(key)))).toBe(1),
    });
    expect(held).toContain(`dies after call 2, PutItem ${ordersTable}`);
  });

  test("`tryRerun` names the first fault after which a second run doubles the order", async () => {
    const handler = idempotent(ownWrite, options);
    const report = await crashAtEveryStep({
      handler,
      event,
      check: oneOrder,
      checkStuck: atMostOneOrder,
      tryRerun: true,
    });
    expect(report.safeToRerun).toBe(false);
    expect(report.rerunFailure).toMatch(
      /^The handler fails when it dies after call 2, .* and runs again\..*operator {3}releases the key.*but got 2/s,
    );
  });

  test("`tryRerun` passes a handler that is safe to repeat, and that handler then passes under `rerun`", async () => {
    async function repeatable(_event, { idempotency: once }) {
      await putOrder(once.key, once.key);
      return charge(_event, { idempotency: { key: "a call that may be repeated" } });
    }
    const crashTest = { event, check: oneOrder, checkStuck: atMostOneOrder, tryRerun: true };
    const report = await crashAtEveryStep({ ...crashTest, handler: idempotent(repeatable, options) });
    expect(report).toMatchObject({ safeToRerun: true, failed: ["loses the reply to call 3, POST /"] });
    expect(await crashAtEveryStep({ ...crashTest, handler: idempotent(repeatable, RERUN) })).toMatchObject({
      runs: 16,
    });
  });

  test("under `hold`, a handler that only stages is held, and is safe to rerun", async () => {
    const handler = idempotent(createOrder, { ...options, afterCrash: "hold" });
    const report = await crashAtEveryStep({
      handler,
      event,
      check: oneOrder,
      checkStuck: atMostOneOrder,
      tryRerun: true,
    });
    expect(report).toMatchObject({ runs: 6, held: [expect.any(String), expect.any(String)], safeToRerun: true });
  });

  test("an `isFinal` that accepts the 503 of a held key has that run checked by `check`", async () => {
    const report = await crashAtEveryStep({
      handler: idempotent(createOrder, { ...options, afterCrash: "hold" }),
      event,
      isFinal: ({ statusCode, body }) => statusCode === 201 || body.includes("outcome_unknown"),
      check: atMostOneOrder,
    });
    expect(report).toEqual({ calls: expect.any(Array), runs: 8 });
  });
});
