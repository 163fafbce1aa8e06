import { randomUUID } from "node:crypto";
import { UpdateCommand } from "@aws-sdk/lib-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { connectionReset, errorReply, faultyClient, gate, loseReply, never, watchedClient } from "../support/faults.ts";
import { bodyOf, isReplay, passTime, post, setUpKit } from "../support/kit.ts";

const { local, options, createOrder, ordersFor, recordsFor } = await setUpKit();
const wrap = (more = {}, handler = createOrder) => idempotent(handler, { ...options, ...more });
let key: string;
beforeEach(() => {
  key = randomUUID();
});

/** Starts an attempt that waits inside its handler until it is woken. */
async function frozenAttempt(more = {}, ending = createOrder) {
  const door = gate();
  const response = post(
    wrap({ leaseSeconds: 60, ...more }, (event, context) => door.pass().then(() => ending(event, context))),
    { key },
    {},
  );
  await door.reached;
  return () => {
    door.open();
    return response;
  };
}

describe("while a request runs", () => {
  test("every duplicate is refused, since only an owner releases", async () => {
    const wake = await frozenAttempt();
    for (const _duplicate of ["B", "C"]) {
      const refused = await post(wrap(), { key });
      expect([refused.statusCode, bodyOf(refused).code]).toEqual([409, "request_in_progress"]);
      expect(Number(refused.headers["Retry-After"])).toBeGreaterThanOrEqual(1);
    }
    expect((await wake()).statusCode).toBe(201);
    expect(await ordersFor(key)).toHaveLength(1);
  });

  test("a duplicate with waitMs is replayed, and polls with reads", async () => {
    const wake = await frozenAttempt();
    const { client, calls } = watchedClient(local);
    const waiting = post(wrap({ client, waitMs: 25_000 }), { key });
    await expect.poll(() => calls.length, { timeout: 20_000 }).toBeGreaterThan(2);
    expect((await wake()).body).toBe((await waiting).body);
    expect(new Set(calls.slice(1))).toEqual(new Set(["GetItem"]));
  });

  test("a waiting duplicate takes over when the first releases", async () => {
    const wake = await frozenAttempt({}, async () => ({ statusCode: 503 }));
    const waiting = post(wrap({ waitMs: 25_000 }), { key });
    await wake();
    expect((await waiting).statusCode).toBe(201);
  });

  test("a wait ends with waitMs, and before the invocation does", async () => {
    await frozenAttempt();
    expect(bodyOf(await post(wrap({ waitMs: 50 }), { key })).code).toBe("request_in_progress");
    expect(bodyOf(await post(wrap({ waitMs: 1e9 }), { key }, lambdaContext({ timeoutMs: 700 }))).code).toBe(
      "request_in_progress",
    );
  });

  test("a conflict with the winner's transaction means in progress, and is not sent again", async () => {
    const { client, calls } = faultyClient(local, "PutItem", () => errorReply(400, "TransactionConflictException"));
    expect(bodyOf(await post(wrap({ client }), { key })).code).toBe("request_in_progress");
    expect(calls).toEqual(["PutItem"]);
  });
});

describe("after a lease ends", () => {
  test.each([
    ["commits", createOrder],
    ["throws", () => Promise.reject(new Error("late"))],
  ])("an attempt that wakes and %s changes nothing, and gives its successor's response", async (_name, ending) => {
    const wake = await frozenAttempt({}, ending);
    passTime(61_000);
    const successor = await post(wrap(), { key });
    expect((await wake()).body).toBe(successor.body);
    expect(await ordersFor(key)).toMatchObject([bodyOf(successor)]);
    expect(await recordsFor(key)).toMatchObject([{ status: "completed", attempt: 2 }]);
  });

  test("an attempt that wakes while its successor runs neither commits nor releases", async () => {
    const wakeFirst = await frozenAttempt();
    passTime(61_000);
    const wakeSecond = await frozenAttempt();
    expect(bodyOf(await wakeFirst()).code).toBe("request_in_progress");
    expect(await ordersFor(key)).toEqual([]);
    expect((await wakeSecond()).statusCode).toBe(201);
  });

  test("a takeover that arrives after the commit replays", async () => {
    const wake = await frozenAttempt();
    passTime(61_000);
    const takeover = gate();
    const { client } = faultyClient(local, "UpdateItem", (send) => takeover.pass().then(send));
    const second = post(wrap({ client }), { key });
    await takeover.reached;
    const first = await wake();
    takeover.open();
    expect((await second).body).toBe(first.body);
    expect(await recordsFor(key)).toMatchObject([{ status: "completed", attempt: 1 }]);
    expect(await ordersFor(key)).toHaveLength(1);
  });

  test("of many retries at once, one takes over", async () => {
    await frozenAttempt();
    passTime(61_000);
    const handler = vi.fn(createOrder);
    await Promise.all(Array.from({ length: 20 }, () => post(wrap({}, handler), { key })));
    expect(handler).toHaveBeenCalledTimes(1);
  });

  test("another payload is a mismatch, not a takeover", async () => {
    await frozenAttempt();
    passTime(61_000);
    expect(bodyOf(await post(wrap(), { key, body: { a: 2 } })).code).toBe(
      "idempotency_key_reused_with_different_payload",
    );
    expect(await ordersFor(key)).toEqual([]);
  });

  test('afterCrash "hold" keeps a dead attempt\'s key until it expires', async () => {
    const hold = { afterCrash: "hold", ttlSeconds: 600 };
    await frozenAttempt(hold);
    passTime(61_000);
    const held = await post(wrap(hold), { key });
    expect([held.statusCode, bodyOf(held).code, held.headers["Retry-After"]]).toEqual([503, "outcome_unknown", "60"]);
    passTime(600_000);
    expect((await post(wrap(hold), { key })).statusCode).toBe(201);
  });

  test("ids are the same on every attempt, and new once the key has expired", async () => {
    const seen = [];
    const handler = wrap({}, async (_event, { idempotency: once }) => {
      seen.push([once.attempt, once.id("a"), once.id("b")]);
      return { statusCode: once.attempt === 1 ? 500 : 200 };
    });
    await post(handler, { key });
    await post(handler, { key });
    passTime(86_402_000);
    await post(handler, { key });
    const [, a, b] = seen[0];
    expect(seen.slice(0, 2)).toEqual([
      [1, z.uuid().parse(a), b],
      [2, a, b],
    ]);
    expect(new Set([a, b, ...seen[2].slice(1)]).size).toBe(4);
  });

  test.each([
    ["the remaining time and a margin", lambdaContext({ timeoutMs: 900_000 }), 902],
    ["300 seconds without a context", undefined, 300],
  ])("the lease is %s, and the key never expires under it", async (_name, context, seconds) => {
    const endsAt = context ? (Date.now() + context.getRemainingTimeInMillis()) / 1000 + 2 : Date.now() / 1000 + seconds;
    await wrap({ ttlSeconds: 1, key: () => key }, async () => 1)({}, context);
    const [record] = await recordsFor(key);
    expect(Math.abs(record.leaseEndsAtMs / 1000 - endsAt)).toBeLessThan(1.5);
    expect(record.expiresAt).toBe(Math.ceil(record.leaseEndsAtMs / 1000));
  });

  test("code that runs on after its timeout commits nothing", async () => {
    const handler = wrap({}, async (event, context) => {
      const response = await createOrder(event, context);
      passTime(31_000);
      return response;
    });
    expect((await post(handler, { key })).statusCode).toBe(409);
    expect(await ordersFor(key)).toEqual([]);
  });
});

describe("when DynamoDB misbehaves", () => {
  const cancelled = (Code) => () =>
    errorReply(400, "TransactionCanceledException", { CancellationReasons: [{ Code }, { Code: "None" }] });

  test.each([
    ["the reserve's reply is lost", "PutItem", loseReply, 1],
    ["the reserve's reply is lost past the SDK's retries", "PutItem", loseReply, 4],
    ["the commit's reply is lost", "TransactWriteItems", loseReply, 1],
    ["the commit's reply is lost past the SDK's retries", "TransactWriteItems", loseReply, 4],
    ["the commit gets a 500", "TransactWriteItems", () => errorReply(500, "InternalServerError"), 4],
    [
      "the commit is still in progress",
      "TransactWriteItems",
      () => errorReply(400, "TransactionInProgressException"),
      2,
    ],
    ["the commit conflicts", "TransactWriteItems", cancelled("TransactionConflict"), 3],
    ["the commit is throttled", "TransactWriteItems", cancelled("ThrottlingError"), 2],
  ])("%s: one run, one order, a first response", async (_name, operation, fault, times) => {
    const handler = vi.fn(createOrder);
    const response = await post(wrap({ client: faultyClient(local, operation, fault, times).client }, handler), {
      key,
    });
    expect([response.statusCode, isReplay(response), handler.mock.calls.length]).toEqual([201, false, 1]);
    expect(await ordersFor(key)).toMatchObject([bodyOf(response)]);
  });

  test("a takeover whose reply is lost still runs", async () => {
    await post(
      wrap({}, async () => ({ statusCode: 500 })),
      { key },
    );
    expect(
      (await post(wrap({ client: faultyClient(local, "UpdateItem", loseReply).client }), { key })).statusCode,
    ).toBe(201);
  });

  test("a commit that stays unknown answers 503 and leaves the lease", async () => {
    const response = await post(
      wrap({ client: faultyClient(local, "TransactWriteItems", connectionReset, 99).client }),
      { key },
    );
    expect([response.statusCode, bodyOf(response).code]).toEqual([503, "idempotency_store_unavailable"]);
    expect(await recordsFor(key)).toMatchObject([{ status: "processing" }]);
  });

  test("a commit that keeps conflicting answers 503, and the retry runs at once", async () => {
    const { client } = faultyClient(local, "TransactWriteItems", cancelled("TransactionConflict"), 99);
    expect((await post(wrap({ client }), { key })).statusCode).toBe(503);
    expect((await post(wrap(), { key })).statusCode).toBe(201);
  });

  test("an outage answers 503 without running the handler, and is logged by default", async () => {
    const warn = vi.spyOn(console, "warn").mockImplementation(() => {});
    const handler = vi.fn(never);
    const response = await post(
      wrap({ client: watchedClient(local, connectionReset).client, observe: undefined }, handler),
      { key },
    );
    expect([response.statusCode, response.headers["Retry-After"], handler.mock.calls]).toEqual([503, "1", []]);
    expect(warn).toHaveBeenCalledWith(expect.stringContaining("ECONNRESET"));
    warn.mockRestore();
  });

  test("a server that leaves the old item out of its error is read instead", async () => {
    const first = await post(wrap(), { key });
    const { client, calls } = faultyClient(local, "PutItem", () => errorReply(400, "ConditionalCheckFailedException"));
    expect((await post(wrap({ client }), { key })).body).toBe(first.body);
    expect(calls).toEqual(["PutItem", "GetItem"]);
  });

  test("a release that fails does not hide the handler's error", async () => {
    const error = new Error("mine");
    const { client } = faultyClient(local, "UpdateItem", () => errorReply(400, "AccessDeniedException"));
    await expect(
      post(
        wrap({ client }, () => Promise.reject(error)),
        { key },
      ),
    ).rejects.toBe(error);
  });
});

describe("scope", () => {
  test("tenant a:b with key c is not tenant a with key b:c", async () => {
    await post(wrap({ tenant: () => "a:b" }), { key: "c" });
    expect(isReplay(await post(wrap({ tenant: () => "a" }), { key: "b:c" }))).toBe(false);
  });

  test.each([["/orders/{id}/capture"], ["/{proxy+}"]])(
    "one key on two orders of %s is two operations",
    async (route) => {
      for (const id of [1, 2, 1]) await post(wrap(), { key, route, path: `/orders/${id}/capture` });
      expect(await ordersFor(key)).toHaveLength(2);
    },
  );

  test("handlers share keys only when they share an operation", async () => {
    for (const path of ["/v1", "/v2"]) await post(wrap(), { key, path });
    for (const path of ["/v3", "/v4"]) await post(wrap({ operation: "shared" }), { key, path });
    expect(await ordersFor(key)).toHaveLength(3);
  });

  test.each([
    ["no header", {}],
    ["a key function that returns undefined", { key: () => undefined }],
    ["a key function that returns nothing but spaces", { key: () => " " }],
    ['a key function that returns ""', { key: () => "" }],
  ])("%s is 400 for every user", async (_name, more) => {
    for (const user of ["alice", "bob"])
      expect(bodyOf(await post(wrap(more), { user }))).toMatchObject({ status: 400, code: "missing_idempotency_key" });
  });

  test("required: false runs every keyless request, and still replays a keyed one", async () => {
    const handler = wrap({ required: false });
    expect((await post(handler, {})).body).not.toBe((await post(handler, {})).body);
    expect((await post(handler, { key })).body).toBe((await post(handler, { key })).body);
  });

  test.each([
    ["no authorizer", {}],
    ["an empty tenant", { tenant: () => "" }],
    ["a tenant that is a promise", { tenant: async () => "a" }],
  ])("%s is an error that names the fix", async (_name, more) => {
    await expect(post(wrap(more), { key, user: null })).rejects.toMatchObject({
      code: "missing_tenant",
      message: expect.stringContaining("`tenant`"),
    });
  });
});

describe("outcomes", () => {
  const answering = (statusCode) =>
    wrap({}, async (event, context) => ({ ...(await createOrder(event, context)), statusCode }));

  test.each([500, 503, 401, 403, 408, 425, 429])(
    "a %i discards the writes, and the retry runs again",
    async (status) => {
      expect((await post(answering(status), { key })).statusCode).toBe(status);
      expect(await ordersFor(key)).toEqual([]);
      expect((await post(wrap(), { key })).statusCode).toBe(201);
    },
  );

  test.each([302, 402, 404, 409])("a %i is stored with its writes", async (status) => {
    await post(answering(status), { key });
    expect((await post(wrap(), { key })).statusCode).toBe(status);
    expect(await ordersFor(key)).toHaveLength(1);
  });

  test("a handler that stages nothing keeps its own error and response, and costs two plain writes", async () => {
    const [error, response] = [new RangeError("mine"), { statusCode: 200, body: "ok", cookies: ["a=1"] }];
    await expect(
      post(
        wrap({}, () => Promise.reject(error)),
        { key },
      ),
    ).rejects.toBe(error);
    const { client, calls } = watchedClient(local);
    const handler = wrap({ client }, async () => response);
    expect(await post(handler, { key: `${key}!` })).toBe(response);
    expect(calls).toEqual(["PutItem", "UpdateItem"]);
    expect(await post(handler, { key: `${key}!` })).toEqual({
      ...response,
      headers: { "Idempotent-Replayed": "true" },
    });
  });

  test("mismatchStatus changes the status, not the code", async () => {
    await post(wrap(), { key });
    expect(bodyOf(await post(wrap({ mismatchStatus: 422 }), { key, body: {} }))).toMatchObject({
      status: 422,
      code: "idempotency_key_reused_with_different_payload",
    });
  });

  test("the record never holds the request's body", async () => {
    await post(wrap(), { key, body: { card: "4242-secret" } });
    expect(JSON.stringify(await recordsFor(key))).toMatch(/^(?!.*secret).*fingerprint/);
  });

  test("a record of a newer format is refused and left alone, even when it has expired", async () => {
    await post(wrap(), { key });
    const [{ pk }] = await recordsFor(key);
    await local.client.send(
      new UpdateCommand({ TableName: local.table, Key: { pk }, AttributeUpdates: { format: { Value: 2 } } }),
    );
    passTime(86_402_000);
    await expect(post(wrap(), { key })).rejects.toMatchObject({ code: "unsupported_record_format" });
    expect(await recordsFor(key)).toMatchObject([{ format: 2 }]);
  });
});

describe("schemas", () => {
  const schema = z.object({ a: z.number() });

  test("a 422 reserves nothing, so the corrected body takes the key", async () => {
    const { client, calls } = watchedClient(local);
    expect(bodyOf(await post(wrap({ client, schema }), { key, body: { a: "x" } }))).toMatchObject({
      status: 422,
      code: "invalid_payload",
      errors: [{ path: "a" }],
    });
    expect(calls).toEqual(["GetItem"]);
    expect((await post(wrap({ schema }), { key })).statusCode).toBe(201);
  });

  test.each([
    ["a generated default", schema.extend({ id: z.string().default(randomUUID) })],
    ["a tightened schema", schema.extend({ b: z.string() })],
  ])("an identical retry replays despite %s", async (_name, later) => {
    await post(wrap({ schema: schema.extend({ id: z.string().default(randomUUID) }) }), { key });
    expect(isReplay(await post(wrap({ schema: later }), { key }))).toBe(true);
  });

  test("any Standard Schema serves, an asynchronous one too", async () => {
    const doubled = { "~standard": { version: 1, vendor: "test", validate: async ({ a }) => ({ value: a * 2 }) } };
    expect(
      await post(
        wrap({ schema: doubled }, async (_event, context) => context.idempotency.input),
        { key },
      ),
    ).toBe(2);
  });
});

describe("set-up mistakes name their cause", () => {
  test.each([
    { ttlSeconds: 0 },
    { leaseSeconds: Number.NaN },
    { waitMs: -1 },
    { mismatchStatus: 400 },
    { afterCrash: "retry" },
    { reserve: "late" },
  ])("%o", (bad) => {
    expect(() => wrap(bad)).toThrow(Object.keys(bad)[0]);
  });

  test("no table, no outbox, or a table that does not exist", async () => {
    await expect(post(wrap({ table: undefined }), { key })).rejects.toThrow("IDEMPOTENCY_TABLE");
    await expect(post(wrap({ outboxTable: undefined }), { key })).rejects.toThrow("OUTBOX_TABLE");
    for (const option of ["table", "outboxTable"]) {
      const observe = vi.fn();
      await expect(post(wrap({ [option]: "misspelt", observe }), { key })).rejects.toThrow(
        /misspelt.*ResourceNotFound/,
      );
      expect(observe).toHaveBeenCalledWith(expect.objectContaining({ type: "store_error" }));
    }
  });
});
