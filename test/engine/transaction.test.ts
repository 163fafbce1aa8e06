import { PutCommand } from "@aws-sdk/lib-dynamodb";
import middy from "@middy/core";
import { idempotency } from "lambda-idempotency-kit";
import { describe, expect, test, vi } from "vitest";
import { bodyOf, isReplay, post } from "../support/kit.ts";
import { setUpWatchedKit } from "../support/watching.ts";

const { local, options, wrap, now, cures, ordersTable: TableName, ordersFor } = await setUpWatchedKit();
const send = (work, more?) =>
  post(
    wrap((_event, context) => work(context.idempotency), more),
    { key: now.key },
  );
const item = (id, more = {}) => ({ TableName, Item: { id: `${now.key} ${id}`, key: now.key, ...more } });
const store = (id, more?) => local.client.send(new PutCommand(item(id, more)));
const putIfNew = (tx, onConditionFailed, id = "seat") =>
  tx.put({ ...item(id), ConditionExpression: "attribute_not_exists(id)" }, { onConditionFailed });
const step = (once, name, more = {}) => once.step(name, { run: () => name, recover: () => "unknown", ...more });

describe("a refusal that the handler catches", () => {
  const MISTAKES = [
    ["a Date", (once) => once.put(item("b", { at: new Date() }))],
    ["the 100th write", (once) => Array.from({ length: 99 }, (_, n) => once.put(item(n)))],
    ["a second write to the item", (once) => once.put(item("debit"))],
    ["an event that is not JSON", (once) => once.emit("a", 1n)],
    ["a step without `recover`", (once) => step(once, "a", { recover: undefined })],
    ["a Date in `prepare`", (once) => step(once, "a", { prepare: (tx) => tx.put(item("b", { at: new Date() })) })],
  ];
  const catching = (mistake, statusCode) => async (once) => {
    once.put(item("debit"));
    await Promise.resolve(once)
      .then(mistake)
      .catch(() => {});
    return { statusCode };
  };

  test.each(MISTAKES)("%s: a 400 commits nothing, and is not stored", async (_what, mistake) => {
    expect((await send(catching(mistake, 400))).statusCode).toBe(400);
    expect(await ordersFor(now.key)).toEqual([]);
    expect((await send(async () => ({ statusCode: 201 }))).statusCode).toBe(201);
  });

  test.each(MISTAKES)("%s: a success is not given", async (_what, mistake) => {
    await expect(send(catching(mistake, 201))).rejects.toMatchObject({ name: "IdempotencyError" });
    expect(await ordersFor(now.key)).toEqual([]);
  });

  test("no step begins after it", async () => {
    const run = vi.fn();
    const work = (once) => catching(MISTAKES[0][1], 400)(once).then(() => step(once, "charge", { run }));
    await expect(send(work)).rejects.toMatchObject({ code: "invalid_write" });
    expect(run).not.toHaveBeenCalled();
  });
});

describe("onConditionFailed", () => {
  const taken = (found) => ({ statusCode: 409, body: JSON.stringify({ by: found?.by }) });
  const booking = (onConditionFailed) => async (once) => putIfNew(once, onConditionFailed) ?? { statusCode: 201 };

  test.each([taken, async (found) => taken(found)])(
    "as a function gets the item, and its result is stored",
    async (give) => {
      await store("seat", { by: "ani" });
      expect(await send(booking(give))).toEqual(taken({ by: "ani" }));
      expect(await send(booking(give))).toMatchObject({
        ...taken({ by: "ani" }),
        headers: { "Idempotent-Replayed": "true" },
      });
    },
  );

  test.each([
    ["an error", new Error("sold out")],
    ["a function that gives an error", () => new Error("sold out")],
    ["a function that gives a function", () => taken],
  ])("%s is a mistake, and never a 200", async (_what, given) => {
    await store("seat");
    await expect(send(booking(given))).rejects.toMatchObject({ code: "invalid_write" });
  });

  test.each([[{ status: 409 }], ["sold out"], [() => null]])(
    "%o, which HTTP would make a 200, is refused",
    async (given) => {
      await store("seat");
      await expect(send(booking(given))).rejects.toThrow("`statusCode`");
    },
  );

  test("a function in a later step's `prepare` refuses there", async () => {
    await store("seat", { by: "ani" });
    const run = vi.fn();
    const work = async (once) => {
      await step(once, "quote");
      await step(once, "charge", { run, prepare: (tx) => putIfNew(tx, taken) });
    };
    expect((await send(work)).statusCode).toBe(409);
    expect(isReplay(await send(work))).toBe(true);
    expect(run).not.toHaveBeenCalled();
  });

  test("after the last step nothing refuses, and the log names the cure", async () => {
    await store("seat");
    const work = (once) => step(once, "charge").then(() => booking(taken)(once));
    expect(bodyOf(await send(work)).code).toBe("outcome_unknown");
    expect(cures()).toEqual([expect.stringContaining('"rerun"')]);
  });

  test('"rerun" reads again and finishes in the same invocation, with steps replayed', async () => {
    await store(1);
    const run = vi.fn();
    let seat = 0;
    const work = async (once) => {
      await step(once, "charge", { run });
      putIfNew(once, "rerun", ++seat);
      return { statusCode: 201, body: `${seat}` };
    };
    expect(await send(work)).toEqual({ statusCode: 201, body: "2" });
    expect(run).toHaveBeenCalledOnce();
  });

  test('"rerun" gives up with a 503, at once under the middleware', async () => {
    await store("seat");
    const work = vi.fn(booking("rerun"));
    expect((await send(work)).statusCode).toBe(503);
    expect(work).toHaveBeenCalledTimes(8);
    const handler = middy()
      .use(idempotency(options))
      .handler((_event, context) => work(context.idempotency));
    expect((await post(handler, { key: now.key })).statusCode).toBe(503);
    expect(work).toHaveBeenCalledTimes(9);
  });
});

describe("what a transaction would ignore", () => {
  test.each([{ Expected: { id: { Exists: false } } }, { conditionExpression: "attribute_not_exists(id)" }])(
    "the condition %j is refused",
    async (members) => {
      await expect(send((once) => once.put({ ...item("a"), ...members }))).rejects.toMatchObject({
        code: "invalid_write",
      });
    },
  );

  test.each([
    ["ReturnValues", (once) => once.put({ ...item("a"), ReturnValues: "ALL_OLD" })],
    ["onConditionFailed", (once) => once.put(item("a"), { onConditionFail: {} })],
    ["timeoutMs", (once) => step(once, "a", { timeout: 5 })],
    ["subject", (once) => once.emit("a", {}, { subjectId: "b" })],
  ])("anything else is refused, with a message that names %s", async (name, work) => {
    await expect(send(work)).rejects.toThrow(`\`${name}\``);
    expect(now.seen.at(-1).type).toBe("release");
  });

  test.each([
    [{ aftercrash: "hold" }, "afterCrash"],
    [{ expiresAfterSeconds: 60 }, "ttlSeconds"],
    [{ tableName: "keys" }, "table"],
    [{ ttlSecond: 60 }, "ttlSeconds"],
    [{ cache: { entries: 5 } }, "maxEntries"],
    [{ table: { sortkey: "SK" } }, "sortKey"],
    [{ resumable: { header: ["a"] } }, "headers"],
  ])("the option %j is refused at set-up, with %s", (more, nearest) => {
    const message = expect.stringContaining(`nearest is \`${nearest}\``);
    expect(() => wrap(undefined, more)).toThrow(expect.objectContaining({ code: "invalid_options", message }));
  });
});
