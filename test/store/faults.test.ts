import { randomUUID } from "node:crypto";
import { idempotent } from "lambda-idempotency-kit";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { connectionReset, errorReply, faultyClient, loseReply, never, watchedClient } from "../support/faults.ts";
import { bodyOf, isReplay, post, setUpKit } from "../support/kit.ts";

const { local, options, createOrder, ordersFor, recordsFor } = await setUpKit();
const wrap = (more = {}, handler = createOrder) => idempotent(handler, { ...options, ...more });
let key: string;
beforeEach(() => {
  key = randomUUID();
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
    expect(response.statusCode).toBe(201);
    expect(isReplay(response)).toBe(false);
    expect(handler.mock.calls.length).toBe(1);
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
    expect(response.statusCode).toBe(503);
    expect(bodyOf(response).code).toBe("idempotency_store_unavailable");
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
    expect(response.statusCode).toBe(503);
    expect(response.headers["Retry-After"]).toBe("1");
    expect(handler.mock.calls).toEqual([]);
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
