import { randomUUID } from "node:crypto";
import { UpdateCommand } from "@aws-sdk/lib-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { beforeEach, describe, expect, test } from "vitest";
import { watchedClient } from "../support/faults.ts";
import { bodyOf, passTime, post, setUpKit } from "../support/kit.ts";

const { local, options, createOrder, ordersFor, recordsFor } = await setUpKit();
const wrap = (more = {}, handler = createOrder) => idempotent(handler, { ...options, ...more });
let key: string;
beforeEach(() => {
  key = randomUUID();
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
    const [error, response] = [new RangeError("mine"), { statusCode: 200, body: "ok", isBase64Encoded: false }];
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
