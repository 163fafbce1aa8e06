import { randomUUID as newId, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { UpdateCommand } from "@aws-sdk/lib-dynamodb";
import { uncaptured } from "lambda-idempotency-kit/capture";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, test, vi } from "vitest";
import { errorReply, gate } from "../support/faults.ts";
import { bodyOf, isReplay, passTime, scan } from "../support/kit.ts";
import { meeting, NEW_VALUES, ok, setUpCapture, startProvider } from "./bed.ts";

const { TableName, local, db, captured, get, put, add, lock, stored } = await setUpCapture();
const step = { run: () => "charged", recover: () => "not-done" };

describe("a failure", () => {
  test.each([
    ["a 5xx", () => ({ statusCode: 502 })],
    ["a throw", () => Promise.reject(new Error("down"))],
  ])("by %s discards what is pending, but not what is uncaptured, and says so", async (_name, fail) => {
    const [id, audit] = [newId(), newId()];
    const { run, reasons } = captured(async () => {
      await put({ id });
      await uncaptured(() => put({ id: audit }));
      return fail();
    });
    await run().catch(() => {});
    expect({ order: await stored(id), audit: await stored(audit) }).toEqual({ audit: { id: audit } });
    expect(reasons("warning")).toEqual([expect.stringMatching(/^1 captured write was discarded.*uncaptured/)]);
    expect(reasons()).toEqual([]);
  });

  test.each([
    ["401", () => ({ statusCode: 401 })],
    ["403", () => ({ statusCode: 403 })],
    ["408", () => ({ statusCode: 408 })],
    ["429", () => ({ statusCode: 429 })],
    ["a thrown 404", () => Promise.reject(Object.assign(new Error("no"), { statusCode: 404 }))],
  ])("by %s keeps the captured writes, drops the staged ones, and is stored", async (_name, fail) => {
    const [id, staged, key] = [newId(), newId(), newId()];
    const { run } = captured(async (_event, { idempotency: once }) => {
      await add(id, 1);
      once.put({ TableName, Item: { id: staged } });
      return fail();
    });
    for (let tries = 0; tries < 2; tries++) await run({ key }).catch(() => {});
    expect({ logins: await stored(id), staged: await stored(staged) }).toEqual({ logins: { id, n: 1 } });
    expect(isReplay(await run({ key }))).toBe(true);
  });

  test('by a 401 under afterCrash: "rerun" keeps the captured writes, and frees the key', async () => {
    const [id, key] = [newId(), newId()];
    const { run } = captured(() => add(id, 1).then(() => ({ statusCode: 401 })), { afterCrash: "rerun" });
    for (const _try of [1, 2]) expect(await run({ key })).toEqual({ statusCode: 401 });
    expect(await stored(id)).toEqual({ id, n: 2 });
  });

  test("lets a later call land, and fails the key for it", async () => {
    const [id, key, late] = [newId(), newId(), gate()];
    const { run } = captured(async () => {
      await lock(newId());
      late.pass().then(() => put({ id }));
      return { statusCode: 500 };
    });
    await run({ key });
    late.open();
    await vi.waitFor(async () => expect(await stored(id)).toEqual({ id }), 30_000);
    expect(isReplay(await run({ key }))).toBe(true);
  });
});

describe("a lost race", () => {
  test("32 concurrent transfers from one balance all succeed, each with a balance of its own", async () => {
    const id = newId();
    await put({ id, balance: 320 });
    const { run, reasons } = captured(async () => {
      const { Attributes } = await db.send(
        new UpdateCommand({
          TableName,
          Key: { id },
          UpdateExpression: "SET balance = balance - :amount",
          ConditionExpression: "balance >= :amount",
          ExpressionAttributeValues: { ":amount": 10 },
          ...NEW_VALUES,
        }),
      );
      return ok(Attributes);
    });
    const slow = () => ({ ...lambdaContext(), getRemainingTimeInMillis: () => 100_000 });
    const responses = await Promise.all(Array.from({ length: 32 }, () => run({}, slow())));
    const balances = responses.map((response) => bodyOf(response).balance).sort((a, b) => a - b);
    expect(balances).toEqual(Array.from({ length: 32 }, (_, at) => at * 10));
    expect(await stored(id)).toEqual({ id, balance: 0 });
    expect(reasons().filter((reason) => !reason.includes("other requests keep changing"))).toEqual([]);
  });

  test("is none when the handler was told nothing: counters do not run again", async () => {
    const [id, meet] = [newId(), meeting(4)];
    const handler = vi.fn(() => add(id, 1).then(meet).then(ok));
    const { run } = captured(handler);
    await Promise.all([run(), run(), run(), run()]);
    expect(handler).toHaveBeenCalledTimes(4);
    expect(await stored(id)).toEqual({ id, n: 4 });
  });

  test("runs the handler again on the event and the input as they came", async () => {
    const id = newId();
    let runs = 0;
    const { run } = captured(async (event, { idempotency: once }) => {
      event.body = JSON.parse(event.body);
      event.headers.visits = `${event.headers.visits ?? ""}x`;
      const first = once.input.list.shift();
      const { Attributes } = await add(id, 1, NEW_VALUES);
      if (!runs++) await uncaptured(() => add(id, 10));
      return ok({ ...Attributes, first, visits: event.headers.visits });
    });
    expect(bodyOf(await run({ body: { list: [1, 2] } }))).toEqual({ n: 11, first: 1, visits: "x" });
  });

  test("covers a failed condition that the handler saw while a write was pending", async () => {
    const [id, taken] = [newId(), newId()];
    await put({ id: taken, n: 1 });
    const { run, reasons } = captured(async () => {
      await put({ id });
      const condition = { ConditionExpression: "(n > :amount)" };
      const failed = await add(taken, 1, condition).then(
        () => false,
        () => true,
      );
      if (failed) await uncaptured(() => add(taken, 5));
      return ok({ failed });
    });
    expect(bodyOf(await run())).toEqual({ failed: false });
    expect(await stored(taken)).toEqual({ id: taken, n: 7 });
    expect(reasons()).toEqual([]);
  });

  test("may be a conflict with another transaction", async () => {
    const id = newId();
    const conflict = { CancellationReasons: [{ Code: "None" }, { Code: "TransactionConflict" }] };
    let runs = 0;
    const handler = () => add(id, ++runs).then(() => ok());
    const { run } = captured(handler, {}, ({ operation }, send) =>
      operation === "TransactWriteItems" && runs === 1
        ? errorReply(400, "TransactionCanceledException", conflict)
        : send(),
    );
    expect(await run()).toMatchObject({ statusCode: 200 });
    expect(await stored(id)).toEqual({ id, n: 2 });
  });

  test("after a step is a retryable refusal, and the retry does not repeat the step", async () => {
    const [id, key, charge] = [newId(), newId(), vi.fn(step.run)];
    const { run } = captured(async (_event, { idempotency: once }) => {
      await once.step("charge", { ...step, run: charge });
      const { Attributes } = await add(id, 1, NEW_VALUES);
      if (once.attempt === 1) await uncaptured(() => add(id, 10));
      return ok(Attributes);
    });
    expect(await run({ key })).toMatchObject({ statusCode: 503, headers: { "Retry-After": "1" } });
    expect(bodyOf(await run({ key }))).toEqual({ n: 11 });
    expect(charge).toHaveBeenCalledOnce();
  });

  test("for as long as the invocation lasts is a retryable refusal", async () => {
    const id = newId();
    let remainingMs = 30_000;
    const { run } = captured(async () => {
      await add(id, 1, NEW_VALUES);
      await uncaptured(() => add(id, 10));
      remainingMs = Math.max(1, remainingMs - 15_000);
      return ok();
    });
    const response = await run({}, { ...lambdaContext(), getRemainingTimeInMillis: () => remainingMs });
    expect(response.headers["Retry-After"]).toBeDefined();
    expect((await stored(id)).n % 10).toBe(0);
  });
});

describe("after stepping aside", () => {
  async function dieAfterCharging(more) {
    const [provider, key, died] = [await startProvider(), newId(), gate()];
    const { run } = captured(async (_event, { idempotency: once }) => {
      await fetch(provider.url, { method: "POST" });
      return once.attempt > 1 ? ok() : died.pass();
    }, more);
    run({ key });
    await died.reached;
    passTime(600_000);
    return { retry: await run({ key }), charges: provider.requests.length };
  }

  test("a dead attempt is held, so its call is not repeated", async () => {
    const { retry, charges } = await dieAfterCharging({});
    expect({ code: bodyOf(retry).code, charges }).toEqual({ code: "outcome_unknown", charges: 1 });
  });

  test('a dead attempt runs again under afterCrash: "rerun"', async () => {
    const { retry, charges } = await dieAfterCharging({ afterCrash: "rerun" });
    expect({ status: retry.statusCode, charges }).toEqual({ status: 200, charges: 2 });
  });

  test("a request without a key is not marked for a hold", async () => {
    const id = newId();
    const handler = async () => {
      await put({ id });
      await get(newId());
      return ok((await uncaptured(() => scan(local, local.table))).find(({ operation }) => operation === id));
    };
    const record = bodyOf(await captured(handler, { required: false, operation: id }).run({ key: undefined }));
    expect(record).toMatchObject({ status: "processing", expiresAt: expect.any(Number) });
    expect(record).not.toHaveProperty("afterCrash");
  });

  test("a record that an earlier release marked is still held", async () => {
    const { record, request } = JSON.parse(readFileSync("test/fixtures/stepped-aside.json", "utf8"));
    await put(record, { TableName: local.table });
    passTime(Math.max(0, record.leaseEndsAtMs - Date.now()));
    expect(bodyOf(await captured(ok).run(request))).toMatchObject({ code: "outcome_unknown" });
  });

  test("a throw fails the key, and takes nothing back", async () => {
    const [id, key] = [newId(), newId()];
    const { run } = captured(async (_event, { idempotency: once }) => {
      await add(id, 1);
      await scan(local, TableName);
      if (once.attempt === 1) throw new Error("down");
      return ok();
    });
    await expect(run({ key })).rejects.toThrow("down");
    expect(bodyOf(await run({ key }))).toMatchObject({ status: 500, code: "request_failed" });
    expect(await stored(id)).toEqual({ id, n: 1 });
  });

  test("a request that its step refuses is held, so a resend repeats no write", async () => {
    const [id, request] = [newId(), { key: newId(), body: { a: randomBytes(260_000).toString("base64") } }];
    async function handler(_event, { idempotency: once }) {
      await add(id, 1);
      return ok(await once.step("charge", step));
    }
    const { run } = captured(handler, { resumable: true, operation: "large" });
    const codes = [bodyOf(await run(request)).code, bodyOf(await run(request)).code];
    expect(await stored(id)).toEqual({ id, n: 1 });
    expect(codes).toEqual(["outcome_unknown", "outcome_unknown"]);
  });

  test("a staged write that asks for a rerun does not get one", async () => {
    const provider = await startProvider();
    const { run } = captured(async (_event, { idempotency: once }) => {
      await fetch(provider.url, { method: "POST" });
      const check = { TableName, Key: { id: newId() }, ConditionExpression: "attribute_exists(id)" };
      once.check(check, { onConditionFailed: "rerun" });
      return ok();
    });
    expect(await run()).toMatchObject({ statusCode: 503 });
    expect(provider.requests).toHaveLength(1);
  });
});

test("an attempt that lost its key makes no call and no write", async () => {
  const [provider, id, key, frozen] = [await startProvider(), newId(), newId(), gate()];
  const { run } = captured(async (_event, { idempotency: once }) => {
    await add(id, 1);
    if (once.attempt === 1) await frozen.pass();
    await fetch(provider.url, { method: "POST" });
    return ok();
  });
  const first = run({ key }, { ...lambdaContext(), getRemainingTimeInMillis: () => 30_000 });
  await frozen.reached;
  passTime(600_000);
  await run({ key });
  frozen.open();
  expect(isReplay(await first)).toBe(true);
  expect({ calls: provider.requests.length, item: await stored(id) }).toEqual({ calls: 1, item: { id, n: 1 } });
});

describe("a step", () => {
  test("whose reply is lost after a captured write holds the key, so that no retry writes again", async () => {
    const [id, key] = [newId(), newId()];
    const { run } = captured(async (_event, { idempotency: once }) => {
      await add(id, 1);
      return ok(await once.step("charge", { run: () => Promise.reject(), recover: () => ({ done: "charged" }) }));
    });
    for (const _try of [1, 2]) expect((await run({ key })).statusCode).toBe(503);
    expect((await stored(id)).n).toBe(1);
  });

  test("makes its call without stepping aside, and later writes commit with the response", async () => {
    const [provider, id] = [await startProvider(), newId()];
    const { run, reasons } = captured(async (_event, { idempotency: once }) => {
      await once.step("charge", { ...step, run: async () => (await fetch(provider.url, { method: "POST" })).status });
      await put({ id });
      return ok({ early: await stored(id) });
    });
    expect(bodyOf(await run())).toEqual({});
    expect({ item: await stored(id), reasons: reasons() }).toEqual({ item: { id }, reasons: [] });
  });

  test.each(["before it", "in its prepare"])("comes after an SDK write made %s, and names the cure", async (when) => {
    const id = newId();
    const { run, reasons } = captured(async (_event, { idempotency: once }) => {
      if (when === "before it") await put({ id });
      const prepare = when === "before it" ? undefined : () => put({ id });
      return ok(await once.step("charge", { ...step, prepare, run: () => get(id) }));
    });
    expect(bodyOf(await run())).toEqual({ id });
    expect(reasons()).toEqual([expect.stringMatching(/^Step "charge" .*`prepare`/)]);
  });
});

test("a write that is first made after the commit still lands, and is reported as unprotected", async () => {
  const [id, answered] = [newId(), gate()];
  const { run, reasons } = captured(async () => {
    void answered.pass().then(() => put({ id }));
    return ok();
  });
  await run();
  answered.open();
  await vi.waitFor(async () => expect(await stored(id)).toEqual({ id }), 10_000);
  expect(reasons()).toEqual([expect.stringMatching(/^PutItem.*after the handler had returned/)]);
});
