import { randomUUID } from "node:crypto";
import { GetCommand, PutCommand } from "@aws-sdk/lib-dynamodb";
import middy6 from "@middy/core";
import cors from "@middy/http-cors";
import errorHandler from "@middy/http-error-handler";
import { idempotency, idempotent } from "lambda-idempotency-kit";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import middy7 from "middy7";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { connectionReset, faultyClient, gate, loseReply, never, watchedClient } from "../support/faults.ts";
import { bodyOf, isReplay, passTime, post, setUpKit } from "../support/kit.ts";

const { local, options, ordersTable, recordsFor, eventsFor } = await setUpKit();
const TIMEOUT_MS = 600_000;
const SETTLED_MS = TIMEOUT_MS + 31_000;
const UNKNOWN = [503, "outcome_unknown"];

let key: string;
/** The other side, which deduplicates nothing. */
let charges: string[];
beforeEach(() => {
  key = randomUUID();
  charges = [];
});

const charge = (stepKey) => ({ receipt: charges.push(stepKey) });
const find = (stepKey) => (charges.includes(stepKey) ? { done: { receipt: charges.length } } : "not-done");
const chargeAndLoseReply = (stepKey) => charge(stepKey) && connectionReset();
const step = (once, changes = {}, name = "charge") =>
  once.step(name, { run: charge, recover: find, timeoutMs: TIMEOUT_MS, ...changes });
const created = (result) => ({ statusCode: 201, body: JSON.stringify(result ?? null) });
const paying = (changes?) => async (once) => created(await step(once, changes));
const verdict = (response) => [response.statusCode, bodyOf(response).code];

const row = () => ({ TableName: ordersTable, Key: { id: key } });
const readRow = async () => (await local.client.send(new GetCommand({ ...row(), ConsistentRead: true }))).Item;
const writeRow = (Item) => local.client.send(new PutCommand({ TableName: ordersTable, Item: { id: key, ...Item } }));
const count = (tx) => tx.update({ ...row(), UpdateExpression: "ADD n :one", ExpressionAttributeValues: { ":one": 1 } });
const requireRow = (tx, answer?) =>
  tx.check({ ...row(), ConditionExpression: "attribute_exists(id)" }, { onConditionFailed: answer });
const SOLD_OUT = { statusCode: 409, body: '{"code":"sold_out"}' };

describe.each([
  ["the wrapper", idempotent],
  ["the middleware", (handler, settings) => middy6().use(idempotency(settings)).handler(handler)],
])("through %s", (_name, protect) => {
  const send = (work, settings = {}) =>
    post(
      protect((_event, context) => work(context.idempotency), { ...options, ...settings }),
      { key },
      lambdaContext({ timeoutMs: 60_000 }),
    );

  test("what `prepare` stages is committed before the call, and the rest only with the response", async () => {
    const prepare = (tx) => {
      count(tx);
      tx.emit("payment.begun", {});
    };
    const response = await send(async (once) => {
      once.emit("payment.done", {});
      const run = async () => [(await readRow()).n, (await eventsFor(key)).map(({ type }) => type)];
      return created(await step(once, { prepare, run }));
    });
    expect(bodyOf(response)).toEqual([1, ["payment.begun"]]);
    expect(await eventsFor(key)).toHaveLength(2);
  });

  test("a step's key is short, the same on every attempt, and shared with no other step or request", async () => {
    const run = vi.fn(connectionReset);
    const recover = vi.fn(find);
    await send(paying({ run }));
    passTime(SETTLED_MS);
    await send(async (once) => created([await step(once, { recover }), await step(once, {}, "tip")]));
    key = randomUUID();
    await send(paying());
    expect(run.mock.calls[0][0]).toEqual(charges[0]);
    expect(recover.mock.calls[0][0]).toEqual(charges[0]);
    expect(new Set(charges).size).toBe(3);
    expect(charges[0].length).toBeLessThanOrEqual(36);
  });

  test.each([
    [{ at: new Date(0), gone: undefined }, { at: "1970-01-01T00:00:00.000Z" }],
    [undefined, undefined],
    [null, null],
    [false, false],
    ["not-done", "not-done"],
  ])("the result %j is the same JSON on the first attempt and the next", async (value, expected) => {
    const run = vi.fn(() => value);
    const seen = [];
    const work = async (once) => {
      seen.push(await step(once, { run }));
      return { statusCode: once.attempt === 1 ? 500 : 201 };
    };
    await send(work);
    expect((await send(work)).statusCode).toBe(201);
    expect(seen).toStrictEqual([expected, expected]);
    expect(run).toHaveBeenCalledOnce();
  });

  test("a decline is a result, and its 402 is stored", async () => {
    const run = vi.fn(() => "declined");
    const work = async (once) => ({ statusCode: 402, body: await step(once, { run }) });
    await send(work);
    const retry = await send(work);
    expect(retry.statusCode).toBe(402);
    expect(retry.body).toBe("declined");
    expect(isReplay(retry)).toBe(true);
    expect(run).toHaveBeenCalledOnce();
  });

  test("a throw is an unknown outcome, which the retry looks up at once", async () => {
    const first = await send(paying({ run: chargeAndLoseReply, prepare: count }));
    expect([...verdict(first), first.headers["Retry-After"]]).toEqual([...UNKNOWN, "1"]);
    expect(bodyOf(await send(paying({ prepare: count })))).toEqual({ receipt: 1 });
    expect(charges.length).toBe(1);
    expect((await readRow()).n).toBe(1);
  });

  test("a call that never arrived is made again only after its deadline and settling time", async () => {
    await send(paying({ run: connectionReset, prepare: count }));
    passTime(TIMEOUT_MS);
    const early = await send(paying({ prepare: count, settleMs: 3_600_000 }));
    expect([...verdict(early), charges.length]).toEqual([...UNKNOWN, 0]);
    expect(Number(early.headers["Retry-After"])).toBeGreaterThan(3000);
    passTime(31_000);
    expect((await send(paying({ prepare: count }))).statusCode).toBe(201);
    expect(charges.length).toBe(1);
    expect((await readRow()).n).toBe(1);
  });

  test("a second run has a settling time of its own", async () => {
    await send(paying({ run: connectionReset }));
    passTime(SETTLED_MS);
    await send(paying({ run: connectionReset }));
    expect([...verdict(await send(paying())), charges.length]).toEqual([...UNKNOWN, 0]);
  });

  test("without `timeoutMs`, the settling time starts when the lease ends", async () => {
    await send(paying({ run: connectionReset, timeoutMs: undefined }), { leaseSeconds: 1000 });
    passTime(900_000);
    expect(verdict(await send(paying()))).toEqual(UNKNOWN);
    passTime(131_000);
    expect((await send(paying())).statusCode).toBe(201);
  });

  test('a "not-done" that was asked for before the settling time ended proves nothing', async () => {
    await send(paying({ run: connectionReset }));
    passTime(TIMEOUT_MS);
    const slowLookup = () => {
      passTime(40_000);
      return "not-done";
    };
    expect([...verdict(await send(paying({ recover: slowLookup }))), charges.length]).toEqual([...UNKNOWN, 0]);
  });

  test.each([
    ['says "unknown"', { recover: () => "unknown" }],
    ["throws", { recover: connectionReset }],
    ["returns nothing", { recover() {} }],
    ["never answers", { recover: never, timeoutMs: 20 }],
  ])("while `recover` %s the call is not made again, however old it is", async (_what, changes) => {
    await send(paying({ run: chargeAndLoseReply }));
    passTime(365 * 86_400_000);
    expect([...verdict(await send(paying(changes))), charges.length]).toEqual([...UNKNOWN, 1]);
  });

  test("a call past `timeoutMs` is aborted, and given up even if it ignores that", async () => {
    vi.useFakeTimers({ toFake: ["Date"] });
    const run = vi.fn(never);
    expect(verdict(await send(paying({ run, timeoutMs: 20 })))).toEqual(UNKNOWN);
    expect(run.mock.calls[0][1].aborted).toBe(true);
  });

  test("a charge still in flight when the next attempt finds nothing is not made twice", async () => {
    const inFlight = gate();
    const first = send(paying({ run: (stepKey) => inFlight.pass().then(() => charge(stepKey)) }), { leaseSeconds: 1 });
    await inFlight.reached;
    passTime(2000);
    expect(verdict(await send(paying()))).toEqual(UNKNOWN);
    inFlight.open();
    expect(verdict(await first)).toEqual([409, "request_in_progress"]);
    expect(bodyOf(await send(paying()))).toEqual({ receipt: 1 });
    expect(charges).toHaveLength(1);
  });

  test("an attempt frozen after writing its intent does not call when it wakes", async () => {
    const frozen = gate();
    const { client } = faultyClient(local, "UpdateItem", async (write) => {
      const reply = await write();
      await frozen.pass();
      return reply;
    });
    // Its host reports no deadline, so only the step's own can stop it.
    const sleeper = protect((_event, context) => paying()(context.idempotency), { ...options, client });
    const first = post(sleeper, { key }, {});
    await frozen.reached;
    passTime(SETTLED_MS);
    const second = await send(paying());
    frozen.open();
    expect((await first).body).toEqual(second.body);
    expect(charges.length).toBe(1);
  });

  test("an attempt that lost its key before the step neither prepares nor calls", async () => {
    const slow = gate();
    const first = send((once) => slow.pass().then(() => paying({ prepare: count })(once)), { leaseSeconds: 1 });
    await slow.reached;
    passTime(2000);
    await send(paying({ prepare: count }));
    slow.open();
    expect(isReplay(await first)).toBe(true);
    expect(charges.length).toBe(1);
    expect((await readRow()).n).toBe(1);
  });

  test("a finished step outlives `ttlSeconds`, and the key expires only once it has completed", async () => {
    const settings = { ttlSeconds: 100 };
    const crash = (once) => step(once).then(() => Promise.reject(new Error("bug")));
    await expect(send(crash, settings)).rejects.toThrow("bug");
    passTime(86_400_000);
    await expect(send(crash, settings)).rejects.toThrow("bug");
    expect((await recordsFor(key))[0].expiresAt).toBeUndefined();
    expect(bodyOf(await send(paying(), settings))).toEqual({ receipt: 1 });
    passTime(200_000);
    await send(paying(), settings);
    expect(new Set(charges).size).toBe(2);
  });

  test("when the intent's reply is lost, `prepare` still counts once", async () => {
    const { client, calls } = faultyClient(local, "TransactWriteItems", loseReply);
    expect((await send(paying({ prepare: count }), { client })).statusCode).toBe(201);
    expect(calls.filter((call) => call === "TransactWriteItems")).toHaveLength(2);
    expect((await readRow()).n).toBe(1);
    expect(charges.length).toBe(1);
  });

  test("no call is made unless its intent is known to be stored", async () => {
    const cutOff = ({ operation }, write) => (operation === "PutItem" ? write() : loseReply(write));
    const { client } = watchedClient(local, cutOff, { maxAttempts: 1 });
    expect(verdict(await send(paying({ prepare: count }), { client }))).toEqual([503, "idempotency_store_unavailable"]);
    expect(charges).toEqual([]);
    passTime(SETTLED_MS);
    expect((await send(paying({ prepare: count }))).statusCode).toBe(201);
    expect((await readRow()).n).toBe(1);
    expect(charges.length).toBe(1);
  });

  test("a result that could not be stored is recovered", async () => {
    const { client } = watchedClient(local, (_, write) => (charges[0] ? connectionReset() : write()), {
      maxAttempts: 1,
    });
    expect((await send(paying(), { client })).statusCode).toBe(503);
    passTime(70_000);
    expect(bodyOf(await send(paying()))).toEqual({ receipt: 1 });
    expect(charges.length).toBe(1);
  });

  test("a handler that catches the step's error completes nothing", async () => {
    const response = await send(async (once) => {
      once.emit("payment.failed", {});
      await step(once, { run: chargeAndLoseReply }).catch(() => {});
      await step(once, {}, "fallback").catch(() => {});
      return { statusCode: 402 };
    });
    expect([...verdict(response), charges.length, await eventsFor(key)]).toEqual([...UNKNOWN, 1, []]);
  });

  test("a handler that does not wait for its step completes nothing", async () => {
    const inFlight = gate();
    const response = await send(async (once) => {
      step(once, { run: (stepKey) => charge(stepKey) && inFlight.pass() });
      await inFlight.reached;
      return created();
    });
    inFlight.open();
    expect(verdict(response)).toEqual(UNKNOWN);
    expect(bodyOf(await send(paying()))).toEqual({ receipt: 1 });
    expect(charges.length).toBe(1);
  });

  test.each([
    ["a 409", "open", SOLD_OUT, paying({ run: chargeAndLoseReply })],
    ["a 201", "open", created(), paying({ run: chargeAndLoseReply })],
    ["a 409", "finished", SOLD_OUT, (once) => step(once).then(() => ({ statusCode: 500 }))],
  ])("%s returned before reaching an %s step is not stored", async (_what, _state, early, firstAttempt) => {
    await send(firstAttempt);
    expect(verdict(await send(async () => early))).toEqual(UNKNOWN);
    expect(bodyOf(await send(paying()))).toEqual({ receipt: 1 });
    expect(charges.length).toBe(1);
  });

  test("a failed condition in `prepare` stores its answer, and nothing else happens", async () => {
    const work = (once) => {
      once.emit("payment.done", {});
      return paying({ prepare: (tx) => requireRow(tx, SOLD_OUT) })(once);
    };
    expect(verdict(await send(work))).toEqual([409, "sold_out"]);
    await writeRow({});
    const retry = await send(work);
    expect([...verdict(retry), isReplay(retry), charges, await eventsFor(key)]).toEqual([
      409,
      "sold_out",
      true,
      [],
      [],
    ]);
  });

  test("without an answer, a failed condition in `prepare` frees the key", async () => {
    const work = paying({ prepare: (tx) => requireRow(tx) });
    expect([...verdict(await send(work)), charges]).toEqual([409, "business_conflict", []]);
    await writeRow({});
    expect((await send(work)).statusCode).toBe(201);
  });

  test("a `prepare` that throws leaves no intent to wait for", async () => {
    await expect(send(paying({ prepare: () => Promise.reject(new Error("bug")) }))).rejects.toThrow("bug");
    expect(bodyOf(await send(paying()))).toEqual({ receipt: 1 });
    expect(charges.length).toBe(1);
  });

  test.each([
    ["the commit", (once) => requireRow(once, SOLD_OUT)],
    ["a later step", (once) => step(once, { prepare: (tx) => requireRow(tx, SOLD_OUT), run() {} }, "ship")],
  ])("after a step, a failed condition in %s is reported and never stored", async (_where, next) => {
    const observe = vi.fn();
    const work = async (once) => created([await step(once), await next(once)]);
    expect(verdict(await send(work, { observe }))).toEqual(UNKNOWN);
    expect(observe).toHaveBeenCalledWith(expect.objectContaining({ type: "conflict_after_step", key }));
    await writeRow({});
    expect((await send(work)).statusCode).toBe(201);
    expect(charges.length).toBe(1);
  });

  test("a step that is refused leaves nothing of the step beside it", async () => {
    const work = (once) =>
      Promise.all([
        step(once, { prepare: (tx) => requireRow(tx, SOLD_OUT) }, "a"),
        step(once, { prepare: count }, "b"),
      ]);
    expect([...verdict(await send(work)), charges, await readRow()]).toEqual([409, "sold_out", [], undefined]);
    expect((await recordsFor(key))[0].steps).toBeUndefined();
  });

  test("steps side by side each run once", async () => {
    const all = (changes) => async (once) => {
      await Promise.allSettled([step(once, {}, "a"), step(once, changes, "b"), step(once, {}, "c")]);
      return created();
    };
    const run = (stepKey) =>
      expect
        .poll(() => charges.length, { timeout: 60_000 })
        .toBe(2)
        .then(() => chargeAndLoseReply(stepKey));
    expect(verdict(await send(all({ run })))).toEqual(UNKNOWN);
    expect((await send(all({}))).statusCode).toBe(201);
    expect(charges.length).toBe(3);
    expect(new Set(charges).size).toBe(3);
  });

  test.each([
    ["is not JSON", 1n, /not JSON/],
    ["is too large", "x".repeat(100_000), /Return less/],
  ])("a result that %s is named as a mistake, and the call is not repeated", async (_what, result, message) => {
    await expect(send(paying({ run: (stepKey) => charge(stepKey) && result }))).rejects.toThrow(message);
    expect(bodyOf(await send(paying()))).toEqual({ receipt: 1 });
    expect(charges.length).toBe(1);
  });

  test.each([
    [/already called/, (once) => step(once, { run() {} }).then(() => step(once))],
    [/needs a name/, (once) => step(once, {}, "")],
    [/needs `run` and `recover`/, (once) => step(once, { recover: undefined })],
    [/timeoutMs/, (once) => step(once, { timeoutMs: 0 })],
    [/settleMs/, (once) => step(once, { settleMs: Number.NaN })],
  ])("a mistake is refused before the call: %s", async (message, work) => {
    await expect(send(work)).rejects.toThrow(message);
    expect(charges).toEqual([]);
  });
});

describe.each([
  ["Middy 6", middy6],
  ["Middy 7", middy7],
])("on %s", (_version, middy) => {
  const origin = "https://a.example";
  const orders = ["kit cors errors", "kit errors cors", "cors kit errors", "cors errors kit", "errors kit cors"];

  test.each([...orders, "errors cors kit", "kit cors", "cors kit", "cors errors", "errors cors"])(
    "a browser can read a step's 503 and its stored 409 with: %s",
    async (order) => {
      const parts = {
        kit: idempotency(options),
        cors: cors({ origins: [origin] }),
        errors: errorHandler({ logger: false }),
      };
      const swallowing = (once) => paying({ run: connectionReset })(once).catch(() => created());
      const refused = paying({ prepare: (tx) => requireRow(tx, SOLD_OUT) });
      const seen = [];
      for (const work of [paying({ run: connectionReset }), swallowing, refused]) {
        const plain = (_event, context) => work(context.idempotency);
        const handler = middy()
          .use(order.split(" ").map((name) => parts[name]))
          .handler(order.includes("kit") ? plain : idempotent(plain, options));
        const response = await post(handler, { key: randomUUID(), headers: { Origin: origin } });
        seen.push([
          ...verdict(response),
          response.headers["Retry-After"],
          response.headers["Access-Control-Allow-Origin"],
        ]);
      }
      expect(seen).toEqual([
        [...UNKNOWN, "1", origin],
        [...UNKNOWN, "1", origin],
        [409, "sold_out", undefined, origin],
      ]);
    },
  );
});

test("off HTTP, an unknown outcome is thrown with its cause, and the next delivery recovers", async () => {
  const deliver = (changes) =>
    idempotent((_event, { idempotency: once }) => step(once, changes), {
      ...options,
      operation: "job",
      key: (event) => event.id,
    })({ id: key }, lambdaContext());
  await expect(deliver({ run: chargeAndLoseReply })).rejects.toMatchObject({
    code: "outcome_unknown",
    cause: { code: "ECONNRESET" },
  });
  expect(await deliver({})).toEqual({ receipt: 1 });
  expect(charges.length).toBe(1);
});
