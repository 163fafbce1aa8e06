import { randomBytes, randomUUID } from "node:crypto";
import { DynamoDBDocumentClient, PutCommand } from "@aws-sdk/lib-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { watchedClient } from "../support/faults.ts";
import { bodyOf, isReplay, post, setUpKit } from "../support/kit.ts";

const { local, options, ordersTable: TableName, ordersFor, eventsFor, recordsFor } = await setUpKit();
const CREATED = { statusCode: 201, body: "made" };
let key: string;
beforeEach(() => {
  key = randomUUID();
});

const item = (name, more = {}) => ({ TableName, Item: { id: `${key}-${name}`, key, ...more } });
const keyOf = (name) => ({ TableName, Key: { id: `${key}-${name}` } });
const staging = (stage, response: unknown = CREATED, more = {}) =>
  idempotent(
    async (_event, { idempotency }) => {
      stage(idempotency);
      return response;
    },
    { ...options, ...more },
  );
const putMany = (once, count, more = {}) => {
  for (let name = 0; name < count; name++) once.put(item(name, more));
};

test("put, update, delete, check and emit commit together", async () => {
  for (const name of ["old", "checked"]) await local.client.send(new PutCommand(item(name)));
  await post(
    staging(({ put, update, delete: remove, check, emit }) => {
      put(item("new", { tags: new Set(["a"]) }));
      update({
        ...keyOf("counter"),
        UpdateExpression: "SET #k = :k ADD n :one",
        ExpressionAttributeNames: { "#k": "key" },
        ExpressionAttributeValues: { ":k": key, ":one": 1 },
      });
      remove(keyOf("old"));
      check({ ...keyOf("checked"), ConditionExpression: "attribute_exists(id)" });
      emit("first", 1);
      emit("second", 2);
    }),
    { key },
  );
  const byId = (await ordersFor(key)).sort((one, other) => one.id.localeCompare(other.id));
  expect(byId).toEqual(
    [item("checked"), item("counter", { n: 1 }), item("new", { tags: new Set(["a"]) })].map(({ Item }) => Item),
  );
  expect((await eventsFor(key)).sort((one, other) => one.sequence.localeCompare(other.sequence))).toMatchObject([
    { type: "first" },
    { type: "second" },
  ]);
});

test("undefined members are left out, and later changes to a staged object do not count", async () => {
  const handler = staging(
    (once) => {
      const write = item("a", { gone: undefined, nested: { gone: undefined } });
      once.put(write);
      write.Item.nested.late = true;
    },
    { ...CREATED, headers: { gone: undefined } },
  );
  await post(handler, { key });
  expect(await ordersFor(key)).toStrictEqual([item("a", { nested: {} }).Item]);
  expect(await post(handler, { key })).toStrictEqual({ ...CREATED, headers: { "Idempotent-Replayed": "true" } });
});

test("a document client's marshalling options apply to staged writes", async () => {
  const client = DynamoDBDocumentClient.from(watchedClient(local).client, {
    marshallOptions: { convertEmptyValues: true },
  });
  await post(
    staging((once) => once.put(item("a", { note: "" })), CREATED, { client }),
    { key },
  );
  expect(await ordersFor(key)).toMatchObject([{ note: null }]);
});

test("staging after the attempt has ended throws", async () => {
  const stage = vi.fn();
  await post(staging(stage), { key });
  expect(() => stage.mock.calls[0][0].put(item("late"))).toThrow(expect.objectContaining({ code: "attempt_ended" }));
});

describe("a failed condition", () => {
  const failing = (writeOptions) =>
    staging((once) => {
      once.put(item("a"), { onConditionFailed: { statusCode: 418 } });
      once.emit("made", {});
      once.check({ ...keyOf("missing"), ConditionExpression: "attribute_exists(id)" }, writeOptions);
    });

  test("stores its own answer, and nothing else", async () => {
    const onConditionFailed = { statusCode: 409, body: "sold out" };
    expect(await post(failing({ onConditionFailed }), { key })).toEqual(onConditionFailed);
    expect(await post(staging(vi.fn()), { key })).toMatchObject(onConditionFailed);
    expect(await ordersFor(key)).toEqual([]);
    expect(await eventsFor(key)).toEqual([]);
  });

  test("with no answer is a business conflict, and frees the key", async () => {
    expect(bodyOf(await post(failing(undefined), { key }))).toMatchObject({ status: 409, code: "business_conflict" });
    expect(await post(staging(vi.fn()), { key })).toEqual(CREATED);
  });
});

describe("what would stop a commit", () => {
  test.each([
    ["100 writes", (once) => putMany(once, 100), "transaction_too_large", /100 actions/],
    [
      "an item over 400 KB",
      (once) => putMany(once, 1, { text: "x".repeat(410_000) }),
      "transaction_too_large",
      /400 KB/,
    ],
    ["over 4 MB", (once) => putMany(once, 12, { text: "x".repeat(390_000) }), "transaction_too_large", /4 MB/],
    [
      "a put and a delete of one item",
      (once) => [once.put(item("a")), once.delete(keyOf("a"))],
      "duplicate_write",
      /same item/,
    ],
    ["the same put twice", (once) => [once.put(item("a")), once.put(item("a"))], "duplicate_write", /same item/],
    ["a Date", (once) => once.put(item("a", { at: new Date() })), "invalid_write", /Unsupported type/],
    ["no table", (once) => once.put({ Item: {} }), "invalid_write", /TableName/],
    ["a large event", (once) => once.emit("big", "x".repeat(260_000)), "invalid_event", /"big" is \d+ bytes/],
    [
      "an event too deep for a consumer",
      (once) => once.emit("deep", JSON.parse("[".repeat(120) + "]".repeat(120))),
      "invalid_event",
      /120 levels/,
    ],
    [
      "an event that is large once escaped for a queue",
      (once) => once.emit("big", "\uffff".repeat(83_000)),
      "invalid_event",
      /"big" is 498\d{3} bytes/,
    ],
    ["an event that is not JSON", (once) => once.emit("odd", 1n), "invalid_event", /not JSON/],
  ])("%s is refused before a transaction is sent", async (_name, stage, code, message) => {
    const { client, calls } = watchedClient(local);
    await expect(post(staging(stage, CREATED, { client }), { key })).rejects.toMatchObject({
      code,
      message: expect.stringMatching(message),
    });
    expect(calls).toEqual(["PutItem", "UpdateItem"]);
    expect(await recordsFor(key)).toMatchObject([{ status: "failed" }]);
  });

  test.each([
    [
      "two different puts to one item",
      (once) => [once.put(item("a")), once.put(item("a", { n: 2 }))],
      "duplicate_write",
    ],
    ["a bad expression", (once) => once.update({ ...keyOf("a"), UpdateExpression: "SET" }), "store_rejected"],
  ])("%s, which only DynamoDB can see, commits nothing and frees the key", async (_name, stage, code) => {
    await expect(post(staging(stage), { key })).rejects.toMatchObject({
      code,
      message: expect.stringContaining(TableName),
    });
    expect(await ordersFor(key)).toEqual([]);
    expect((await recordsFor(key))[0].status).toBe("failed");
  });

  const [put, bytes] = [(Item) => ({ TableName, Item }), (byte) => Uint8Array.of(byte)];
  test.each([
    ["a number", { id: 1 }, { id: 1 }, true],
    ["bytes", { id: bytes(1) }, { id: bytes(1) }, true],
    ["members in another order", { id: "a", at: { n: 1 } }, { at: { n: 1 }, id: "a" }, true],
    ["other bytes", { id: bytes(1) }, { id: bytes(2) }, false],
    ["a number and its text", { id: 1 }, { id: "1" }, false],
    ["one more attribute", { id: "a" }, { id: "a", sort: "b" }, false],
    ["one attribute fewer", { id: "a", sort: "b" }, { id: "a" }, false],
  ])("two puts are compared by value as they are staged: %s", async (_name, first, second, isRefused) => {
    const stage = (once) => {
      once.put(put(first));
      once.put(put(second));
      throw new Error("both were staged");
    };
    await expect(post(staging(stage), { key })).rejects.toThrow(isRefused ? /same item/ : /both were staged/);
  });

  test("99 writes commit", async () => {
    await post(
      staging((once) => putMany(once, 99)),
      { key },
    );
    expect(await ordersFor(key)).toHaveLength(99);
  });
});

describe("stored responses", () => {
  const MB = 1024 * 1024;

  test.each([
    ["5 KB", () => ({ body: "é😀\ud800\u0000".repeat(500) })],
    ["450 KB of noise", () => ({ body: randomBytes(340_000).toString("base64") })],
    ["3 MB that compresses", () => ({ body: "x".repeat(3 * MB) })],
    ["3 MB of any ASCII", () => ({ body: Buffer.from(randomBytes(3 * MB).map((byte) => byte & 127)).toString() })],
    ["3 MB of binary noise", () => ({ body: randomBytes(3 * MB).toString("base64"), isBase64Encoded: true })],
  ])("%s is replayed byte for byte", async (_name, content) => {
    const response = { statusCode: 200, ...content() };
    const handler = staging((once) => once.put(item(randomUUID())), response);
    await post(handler, { key });
    const retry = await post(handler, { key });
    expect(isReplay(retry)).toBe(true);
    expect(retry.body === response.body).toBe(true);
    expect(retry.isBase64Encoded).toEqual(response.isBase64Encoded);
    expect(await ordersFor(key)).toHaveLength(1);
  });

  test.each([
    ["too large for a transaction", 1, { body: randomBytes(4.3 * MB).toString("base64") }],
    ["with no action left for its parts", 99, { body: randomBytes(MB).toString("base64") }],
    ["that is not JSON", 1, { count: 1n }],
  ])("a response %s still commits, and the retry is told what was made", async (_name, writes, content) => {
    const handler = staging((once) => putMany(once, writes), {
      statusCode: 201,
      headers: { location: "/files/7" },
      ...content,
    });
    expect((await post(handler, { key })).statusCode).toBe(201);
    expect(bodyOf(await post(handler, { key }))).toMatchObject({
      status: 410,
      code: "response_not_replayable",
      resource: "/files/7",
    });
    expect(await ordersFor(key)).toHaveLength(writes);
  });

  test.each([
    ["returns a new one", (response) => ({ ...response, headers: {} })],
    ["edits it in place", (response) => void delete response.headers["Set-Cookie"]],
    ["returns what `delete` does", (response) => delete response.headers["Set-Cookie"]],
  ])("redact changes the stored copy only, when it %s", async (_name, redact) => {
    const handler = staging(vi.fn(), { ...CREATED, headers: { "Set-Cookie": "secret" } }, { redact });
    expect((await post(handler, { key })).headers).toEqual({ "Set-Cookie": "secret" });
    expect((await post(handler, { key })).headers).toEqual({ "Idempotent-Replayed": "true" });
    expect(JSON.stringify(await recordsFor(key))).not.toContain("secret");
  });

  test("a redacted Location is kept out of the record, and any Location's query out of observations", async () => {
    const [observe, link] = [vi.fn(), { statusCode: 303, headers: { Location: "/files/7?token=secret" } }];
    await post(staging(vi.fn(), link, { redact: (response) => ({ ...response, headers: {} }) }), { key });
    expect(JSON.stringify(await recordsFor(key))).not.toContain("/files/7");
    for (const _try of [1, 2]) await post(staging(vi.fn(), link, { observe }), { key: `${key}-2` });
    expect(observe.mock.calls.map(([{ made }]) => made)).toEqual([undefined, "/files/7", "/files/7"]);
  });

  test("a redact that throws stores nothing of the response, and causes no second run", async () => {
    const [run, observe] = [vi.fn(), vi.fn()];
    const handler = staging(run, { ...CREATED, body: "secret" }, { observe, redact: ({ body }) => JSON.parse(body) });
    expect((await post(handler, { key })).statusCode).toBe(201);
    expect(observe.mock.lastCall[0]).toMatchObject({ type: "not_replayable", reason: "redact_failed" });
    expect((await post(handler, { key })).statusCode).toBe(410);
    expect(run.mock.calls.length).toBe(1);
    expect(JSON.stringify(await recordsFor(key))).not.toContain("secret");
  });
});
