// Several calls to one item, and gets of other items while writes are pending.
import { randomUUID as newId } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { GetItemCommand, PutItemCommand, UpdateItemCommand } from "@aws-sdk/client-dynamodb";
import { DeleteCommand, GetCommand, ScanCommand, TransactWriteCommand, UpdateCommand } from "@aws-sdk/lib-dynamodb";
import { uncaptured } from "lambda-idempotency-kit/capture";
import { describe, expect, test } from "vitest";
import { bodyOf } from "../support/kit.ts";
import { meeting, NEW_VALUES, ok, setUpCapture } from "./bed.ts";

const { TableName, db, captured, get, put, add, lock, stored } = await setUpCapture();
const remove = (id, more = {}) => db.send(new DeleteCommand({ TableName, Key: { id }, ...more }));
const update = (id, UpdateExpression, ExpressionAttributeValues = undefined, more = {}) =>
  db.send(new UpdateCommand({ TableName, Key: { id }, UpdateExpression, ExpressionAttributeValues, ...more }));
const project = async (id, ProjectionExpression) =>
  (await db.send(new GetCommand({ TableName, Key: { id }, ProjectionExpression }))).Item;
const errorName = ({ name }) => name;

/** Runs `work`, and lets `rival` write between its first run and that run's commit. */
async function raced(work, rival) {
  let runs = 0;
  const { run, reasons } = captured(async () => {
    const told = await work();
    if (++runs === 1) await uncaptured(rival);
    return ok({ told });
  });
  const { told } = bodyOf(await run());
  return { told, runs, reasons: reasons() };
}

describe("several writes to one item", () => {
  test.each([
    ["a put, then an update", undefined, (id) => put({ id, n: 1 }).then(() => add(id, 2)), { n: 3 }],
    ["two puts", { n: 1 }, (id) => put({ id, a: 1 }).then(() => put({ id, b: 2 })), { b: 2 }],
    ["two updates", { n: 1, a: 1 }, (id) => add(id, 2).then(() => update(id, "REMOVE a")), { n: 3 }],
    ["two updates at once", { n: 1 }, (id) => Promise.all([add(id, 2), add(id, 4)]), { n: 7 }],
    ["a delete, then an update", { n: 1, a: 1 }, (id) => remove(id).then(() => add(id, 2)), { n: 2 }],
    ["a lock and its release", undefined, (id) => lock(id).then(() => remove(id)), undefined],
    ["updates that leave only the key", undefined, (id) => add(id, 1).then(() => update(id, "REMOVE n")), {}],
  ])("%s commit as one", async (_name, before, work, after) => {
    const id = newId();
    if (before) await put({ id, ...before });
    const { run, reasons } = captured(async () => {
      await work(id);
      return ok({ early: await stored(id) });
    });
    expect(bodyOf(await run()).early).toEqual(before && { id, ...before });
    expect(await stored(id)).toEqual(after && { id, ...after });
    expect(reasons()).toEqual([]);
  });

  test("each is answered from the one before, its condition too", async () => {
    const id = newId();
    const { run, reasons } = captured(async () => {
      await lock(id);
      const first = await add(id, 2, NEW_VALUES);
      const again = await lock(id).catch(errorName);
      const second = await add(id, 3, { ReturnValues: "ALL_OLD" });
      return ok([first.Attributes, again, second.Attributes, await get(id)]);
    });
    expect(bodyOf(await run())).toEqual([{ n: 2 }, "ConditionalCheckFailedException", { id, n: 2 }, { id, n: 5 }]);
    expect(reasons()).toEqual([]);
  });

  test("a rival's change to what they were made from makes the handler run again", async () => {
    const id = newId();
    await put({ id, n: 1 });
    const twice = () => add(id, 1).then(() => add(id, 1));
    expect(await raced(twice, () => add(id, 10))).toMatchObject({ runs: 2, reasons: [] });
    expect(await stored(id)).toEqual({ id, n: 13 });
  });

  test("a rival's change to another attribute is kept, in one run", async () => {
    const id = newId();
    await put({ id, n: 1, note: "old" });
    const twice = () => add(id, 1).then(() => add(id, 1));
    const rival = () => update(id, "SET note = :new, extra = :new", { ":new": "new" });
    expect(await raced(twice, rival)).toMatchObject({ runs: 1, reasons: [] });
    expect(await stored(id)).toEqual({ id, n: 3, note: "new", extra: "new" });
  });

  test("the first one's condition is checked, although a later one replaces the item", async () => {
    const id = newId();
    const work = () => lock(id).then(() => put({ id, owner: "us" }).then(() => "won"), errorName);
    const { told } = await raced(work, () => put({ id, owner: "rival" }));
    expect(told).toBe("ConditionalCheckFailedException");
    expect(await stored(id)).toEqual({ id, owner: "rival" });
  });
});

describe("a get of another item while writes are pending", () => {
  test("is answered, and the writes stay pending", async () => {
    const [id, other, missing] = [newId(), newId(), newId()];
    await put({ id: other, n: 1 });
    const { run, reasons } = captured(async () => {
      await put({ id });
      const found = [await get(other), await get(missing)];
      await add(other, 1);
      return ok({ found, early: await stored(id) });
    });
    expect(bodyOf(await run())).toEqual({ found: [{ id: other, n: 1 }, null] });
    expect([await stored(id), await stored(other)]).toEqual([{ id }, { id: other, n: 2 }]);
    expect(reasons()).toEqual([]);
  });

  test.each([
    ["changes", { n: 1 }, (id) => add(id, 1), { n: 2 }],
    ["deletes", { n: 1 }, (id) => remove(id), undefined],
    ["creates", undefined, (id) => put({ id }), {}],
  ])("is checked at the commit, when a rival %s the item", async (_name, before, rival, after) => {
    const id = newId();
    if (before) await put({ id, ...before });
    const work = () => put({ id: newId() }).then(() => get(id));
    expect(await raced(work, () => rival(id))).toEqual({ told: after && { id, ...after }, runs: 2, reasons: [] });
  });

  test.each([
    ["creates its own item", (id) => put({ id, flag: true }), false],
    ["adds an attribute to its own item", (id) => update(id, "SET flag = :yes", { ":yes": true }), true],
  ])("of two requests, each of which %s and then gets the other's, one sees both", async (_name, raise, exists) => {
    const [ids, meet] = [[newId(), newId()], meeting(2)];
    if (exists) await Promise.all(ids.map((id) => put({ id })));
    const { run } = captured(async ({ body }) => {
      const [own, other] = JSON.parse(body);
      await raise(own);
      const seen = await get(other);
      await meet();
      return ok({ sawOther: seen?.flag === true });
    });
    const responses = await Promise.all([run({ body: ids }), run({ body: ids.toReversed() })]);
    expect(responses.map(bodyOf)).toContainEqual({ sawOther: true });
  });

  test("and a staged write to that item both go through, in one run", async () => {
    const [id, other] = [newId(), newId()];
    let runs = 0;
    const { run, reasons } = captured(async (_event, { idempotency: once }) => {
      await put({ id });
      await get(other);
      once.put({ TableName, Item: { id: other, runs: ++runs } });
      return ok();
    });
    await run();
    expect([await stored(id), await stored(other)]).toEqual([{ id }, { id: other, runs: 1 }]);
    expect(reasons()).toEqual([expect.stringMatching(/two actions on one item/)]);
  });

  test("a cancelled transaction is checked at the commit too", async () => {
    const [id, taken] = [newId(), newId()];
    await put({ id: taken });
    const TransactItems = [
      { Put: { TableName, Item: { id: taken }, ConditionExpression: "attribute_not_exists(id)" } },
    ];
    const work = () =>
      put({ id }).then(() => db.send(new TransactWriteCommand({ TransactItems })).then(() => "won", errorName));
    expect(await raced(work, () => {})).toEqual({ told: "TransactionCanceledException", runs: 1, reasons: [] });
    expect(await raced(work, () => remove(taken))).toEqual({ told: "won", runs: 2, reasons: [] });
  });
});

describe("a handler that may be waiting for someone else sees the table", () => {
  const tryLock = (id) => lock(id).catch(errorName);
  test.each([
    ["a second get of one item", (id) => get(id).then(() => get(id)), /^GetItem .*waiting for someone/],
    ["a get long after the write", (id) => sleep(1100).then(() => get(id)), /^GetItem .*waiting for someone/],
    ["a second try at a lock", (id) => tryLock(id).then(() => tryLock(id)), /^PutItem .*waiting for someone/],
    ["a scan", () => db.send(new ScanCommand({ TableName, Limit: 1 })), /^Scan .*reads while writes are pending/],
  ])("at %s", async (_name, look, reason) => {
    const [id, other] = [newId(), newId()];
    await put({ id: other });
    const { run, reasons } = captured(async () => {
      await put({ id });
      await look(other);
      return ok({ early: await stored(id) });
    });
    expect(bodyOf(await run())).toEqual({ early: { id } });
    expect(reasons()).toEqual([expect.stringMatching(reason)]);
  });
});

describe("an attribute that a rival adds", () => {
  test.each([
    ["put", (id) => put({ id, n: 2 }, { ReturnValues: "ALL_OLD" })],
    ["delete", (id) => remove(id, { ReturnValues: "ALL_OLD" })],
  ])("is not removed unseen by a %s with ALL_OLD", async (_name, write) => {
    const id = newId();
    await put({ id, n: 1 });
    const work = async () => (await write(id)).Attributes;
    const { told, reasons } = await raced(work, () => update(id, "SET extra = :yes", { ":yes": true }));
    expect({ ...told, ...(await stored(id)) }).toHaveProperty("extra");
    expect(reasons).toEqual([expect.stringMatching(/ALL_OLD/)]);
  });

  test("cannot be missed where the item does not exist, so ALL_OLD stays captured there", async () => {
    const id = newId();
    const work = async () => (await put({ id }, { ReturnValues: "ALL_OLD" })).Attributes;
    expect(await raced(work, () => {})).toEqual({ told: undefined, runs: 1, reasons: [] });
  });

  test("is seen by one of two updates with ALL_NEW, even if both set one timestamp", async () => {
    const [id, meet] = [newId(), meeting(2)];
    await put({ id, seenAt: 1 });
    const { run } = captured(async ({ body }) => {
      const expression = `SET ${JSON.parse(body).who} = :now, seenAt = :now`;
      const { Attributes } = await update(id, expression, { ":now": 1 }, { ReturnValues: "ALL_NEW" });
      await meet();
      return ok(Object.keys(Attributes).length);
    });
    const responses = await Promise.all(["legal", "finance"].map((who) => run({ body: { who } })));
    expect(responses.map(bodyOf).sort()).toEqual([3, 4]);
  });
});

describe("the cure that a reason names keeps the handler captured", () => {
  const win = (id, more) => update(id, "SET stats.wins = stats.wins + :one", { ":one": 1 }, more);
  test.each([
    ["UPDATED_NEW of a nested path", NEW_VALUES, /drop ReturnValues, and get that path with a projection/],
    ["UPDATED_OLD of a nested path", { ReturnValues: "UPDATED_OLD" }, /drop ReturnValues/],
    ["ReturnConsumedCapacity", { ReturnConsumedCapacity: "TOTAL" }, /ReturnConsumedCapacity .*remove it/],
  ])("for %s", async (_name, asked, cure) => {
    const id = newId();
    await put({ id, stats: { wins: 0, losses: 0 } });
    const asWritten = await raced(
      () => win(id, asked),
      () => {},
    );
    const cured = await raced(
      () => win(id).then(() => project(id, "stats.wins")),
      () => {},
    );
    expect(asWritten.reasons).toEqual([expect.stringMatching(cure)]);
    expect(cured).toEqual({ told: { stats: { wins: 2 } }, runs: 1, reasons: [] });
  });
});

test("an item with an attribute named __proto__ is captured, and keeps it", async () => {
  const Key = { id: { S: newId() } };
  await db.send(new PutItemCommand({ TableName, Item: { ...Key, n: { N: "1" }, ["__proto__"]: { S: "odd" } } }));
  const copy = new UpdateItemCommand({
    TableName,
    Key,
    UpdateExpression: "SET n = #odd",
    ExpressionAttributeNames: { "#odd": "__proto__" },
    ReturnValues: "UPDATED_NEW",
  });
  const work = async () => (await db.send(copy).then(() => db.send(new GetItemCommand({ TableName, Key })))).Item.n;
  expect(await raced(work, () => {})).toEqual({ told: { S: "odd" }, runs: 1, reasons: [] });
  expect((await db.send(copy)).Attributes).toEqual({ n: { S: "odd" } });
});
