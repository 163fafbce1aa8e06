import { randomUUID } from "node:crypto";
import { idempotent } from "lambda-idempotency-kit";
import { beforeEach, describe, expect, test } from "vitest";
import { faultyClient, gate, loseReply, watchedClient } from "../support/faults.ts";
import { bodyOf, isReplay, passTime, post, setUpKit } from "../support/kit.ts";

const { local, options, createOrder, ordersTable, ordersFor, eventsFor } = await setUpKit();
let key: string;
beforeEach(() => {
  key = randomUUID();
});

describe('reserve: "at-commit"', () => {
  const wrap = (handler = createOrder, more = {}) => idempotent(handler, { ...options, reserve: "at-commit", ...more });
  const conflicting =
    (writeOptions) =>
    async (_event, { idempotency: once }) => {
      once.check(
        { TableName: ordersTable, Key: { id: key }, ConditionExpression: "attribute_exists(id)" },
        writeOptions,
      );
      return { statusCode: 200 };
    };

  test("a first request, a replay and a mismatch are one call each", async () => {
    const { client, calls } = watchedClient(local);
    const handler = wrap(createOrder, { client });
    expect((await post(handler, { key })).body).toBe((await post(handler, { key })).body);
    expect((await post(handler, { key, body: {} })).statusCode).toBe(409);
    expect(calls).toEqual(Array(3).fill("TransactWriteItems"));
  });

  test("30 at once all get the one order's response", async () => {
    const responses = await Promise.all(Array.from({ length: 30 }, () => post(wrap(), { key })));
    expect(new Set(responses.map(({ body }) => body)).size).toBe(1);
    expect(await ordersFor(key)).toMatchObject([bodyOf(responses[0])]);
    expect(await eventsFor(key)).toHaveLength(1);
  });

  test.each([
    ["throws", () => Promise.reject(new Error("already there"))],
    ["answers 503", async () => ({ statusCode: 503 })],
    ["answers 409", async () => ({ statusCode: 409 })],
    ["fails a condition", conflicting(undefined)],
    ["fails a condition that has an answer", conflicting({ onConditionFailed: { statusCode: 409 } })],
    [
      "stages what DynamoDB rejects",
      async (_event, { idempotency: once }) => once.put({ TableName: ordersTable, Item: {} }),
    ],
  ])("a duplicate that %s gets the first response", async (_name, duplicate) => {
    const first = await post(wrap(), { key });
    expect(await post(wrap(duplicate), { key })).toMatchObject(first);
  });

  test("a first request keeps its own failure, and stores nothing", async () => {
    await expect(
      post(
        wrap(() => Promise.reject(new Error("mine"))),
        { key },
      ),
    ).rejects.toThrow("mine");
    expect(bodyOf(await post(wrap(conflicting(undefined)), { key })).code).toBe("business_conflict");
    expect((await post(wrap(), { key })).statusCode).toBe(201);
  });

  test("a lost reply is still a first response", async () => {
    const response = await post(
      wrap(createOrder, { client: faultyClient(local, "TransactWriteItems", loseReply, 4).client }),
      { key },
    );
    expect(response.statusCode).toBe(201);
    expect(isReplay(response)).toBe(false);
    expect((await ordersFor(key)).length).toBe(1);
  });

  test("a key reserved before the option was set is respected, then taken over", async () => {
    const door = gate();
    const earlier = post(
      wrap((event, context) => door.pass().then(() => createOrder(event, context)), { reserve: "first" }),
      { key },
      {},
    );
    await door.reached;
    expect(bodyOf(await post(wrap(), { key })).code).toBe("request_in_progress");
    passTime(301_000);
    const later = await post(wrap(), { key });
    door.open();
    expect((await earlier).body).toBe(later.body);
    expect(await ordersFor(key)).toHaveLength(1);
  });

  test("a step, and holding after a crash, are refused", async () => {
    const stepping = wrap((_event, { idempotency: once }) =>
      once.step("charge", { run: () => 1, recover: () => "unknown" }),
    );
    await expect(post(stepping, { key })).rejects.toThrow("at-commit");
    expect(() => wrap(createOrder, { afterCrash: "hold" })).toThrow("afterCrash");
  });
});
