import { randomBytes, randomUUID } from "node:crypto";
import { PutCommand, UpdateCommand } from "@aws-sdk/lib-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { resumer } from "lambda-idempotency-kit/resume";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, test } from "vitest";
import { isReplay, passTime, post } from "../support/kit.ts";
import { setUpOperator } from "../support/operator.ts";

const HOLD = { afterCrash: "hold" };
const throwing = () => Promise.reject(new RangeError("secret text"));
const smallFailure = () => ({ statusCode: 502, body: "secret response" });
const largeFailure = () => ({ statusCode: 502, body: randomBytes(500_000).toString("base64") });

async function setUp() {
  const operator = await setUpOperator();
  const { local, ordersTable, protect, options } = operator;
  const putOrder = (key) =>
    local.client.send(new PutCommand({ TableName: ordersTable, Item: { id: randomUUID(), key } }));
  const putThen =
    (end) =>
    (_event, { idempotency: once }) =>
      putOrder(once.key).then(end);
  const created = putThen(() => ({ statusCode: 201, body: "second run" }));
  return {
    ...operator,
    put: `PutItem on ${ordersTable}`,
    fail: (key, end = throwing, more = {}) => post(protect(putThen(end), more), { key }).catch(() => {}),
    retry: (key) => post(protect(created), { key }),
    failJob(id) {
      const job = idempotent(putThen(throwing), { ...options, operation: "jobs", key: (event) => event.id });
      return job({ id }, lambdaContext()).catch(() => {});
    },
    async states() {
      const { keys } = await operator.json("stuck");
      return Object.fromEntries(keys.map(({ key, problem }) => [key, problem]));
    },
  };
}

test("stuck and inspect say what a failed or held run changed, and print no error's text or response", async () => {
  const { command, json, fail, hang, put } = await setUp();
  await fail("threw");
  await fail("answered", smallFailure);
  await hang("held", HOLD);
  passTime(61_000);

  const report = await json("stuck");
  expect(report).toMatchObject({ code: 5, counts: { failed: 2, held: 1 } });
  expect(report.keys).toMatchObject([
    { key: "threw", problem: "failed", changed: put, effects: { names: [put], known: "all" } },
    { key: "answered", problem: "failed", changed: put },
    { key: "held", problem: "held", changed: "not known", effects: null },
  ]);
  const listed = (await command(["stuck"])).out;
  expect(listed).toMatch(/Failed keys.*key "threw".*Changed: PutItem on .*Retries get its failure until/s);
  const [threw, answered] = [(await command(["inspect", "threw"])).out, (await command(["inspect", "answered"])).out];
  expect(threw).toContain(`Changed      ${put}`);
  expect(threw).toContain('request_failed, since the handler threw "RangeError"');
  expect(answered).toContain("Response     502");
  expect(listed + threw + answered).not.toContain("secret");
});

test("a name in what was changed cannot steer a terminal", async () => {
  const { command, fail, local, recordsFor } = await setUp();
  await fail("escape");
  const Key = { pk: (await recordsFor("escape"))[0].pk };
  const effects = { Value: { names: ["POST to \u001b[2J\nhost"], known: "all" } };
  await local.client.send(new UpdateCommand({ TableName: local.table, Key, AttributeUpdates: { effects } }));
  const releaseAll = ["resolve", "--release", "--all", "--operation", "orders.create"];
  for (const args of [["stuck"], ["inspect", "escape"], releaseAll]) {
    const { out, err } = await command(args);
    expect(out + err).toContain("POST to \\u001b[2J\\u000ahost");
  }
});

test("a failed key with no client stays listed, and counts for the resumer's alarm, until it is resolved", async () => {
  const { command, json, fail, failJob, states, uncredited } = await setUp();
  const { handler, send } = await uncredited("finished", { resumable: true });
  await send();
  const countStuck = async () => (await resumer([handler], { observe() {} })({}, lambdaContext())).stuck;
  await failJob("job");
  await fail("request");
  expect(await countStuck()).toBe(1);

  passTime(30 * 86_400_000);
  expect(await states()).toEqual({ job: "failed" });
  const { out, err } = await command(["stuck"]);
  expect(out).toContain("No client was told");
  expect(err).not.toContain("--ttl-attribute");
  expect((await json("resolve", "job", "--release", "--yes")).record.expiresAt).not.toBeNull();
  expect(await countStuck()).toBe(0);
});

test("a held key of an earlier format is listed and released", async () => {
  const { json, hang, local, recordsFor, states, retry } = await setUp();
  await hang("old", HOLD);
  const Key = { pk: (await recordsFor("old"))[0].pk };
  await local.client.send(
    new UpdateCommand({ TableName: local.table, Key, AttributeUpdates: { format: { Value: 1 } } }),
  );
  passTime(61_000);
  expect(await states()).toEqual({ old: "held" });
  expect((await json("resolve", "--release", "--all", "--operation", "orders.create", "--yes")).code).toBe(0);
  expect((await retry("old")).statusCode).toBe(201);
});

test("inspect of two keys names what the failed one left behind", async () => {
  const { json, fail, retry, put } = await setUp();
  await fail("first");
  await retry("second");
  const { because } = (await json("inspect", "first", "second")).answers.oneCommit;
  expect(because).toContain(`"first" is failed, and what it changed stays: ${put}`);
});

describe.each([
  ["a throw", throwing],
  ["a 502", smallFailure],
  ["a 502 in several parts", largeFailure],
])("a key that failed with %s", (_name, end) => {
  test("runs again after --release, and then replays its new answer", async () => {
    const { json, fail, retry, recordsFor, put } = await setUp();
    await fail("key", end);
    expect(isReplay(await retry("key"))).toBe(true);
    expect((await json("resolve", "key", "--resume", "--yes")).error).toContain("give --release");
    expect((await json("resolve", "key", "--release", "--yes")).plan).toContain(put);
    const [record] = await recordsFor("key");
    for (const name of ["thrown", "response", "responseParts", "effects", "afterCrash", "openShard"]) {
      expect(record).not.toHaveProperty(name);
    }
    expect(isReplay(await retry("key"))).toBe(false);
    expect(await retry("key")).toMatchObject({ statusCode: 201, body: "second run" });
  });

  test.each([[[]], [["--hold"]]])("gives only the answer of --complete, after %j", async (first) => {
    const { json, fail, retry, ordersFor, put } = await setUp();
    await fail("key", end);
    if (first.length) {
      const { record } = await json("resolve", "key", "--hold", "--yes");
      expect(record).toMatchObject({ state: "held", changed: put, thrown: null, response: null, expiresAt: null });
      expect((await retry("key")).statusCode).toBe(503);
    }
    await json("resolve", "key", "--complete", '{"statusCode":201,"body":"by hand"}', "--yes");
    expect(await retry("key")).toMatchObject({ statusCode: 201, body: "by hand" });
    expect(await ordersFor("key")).toHaveLength(1);
  });
});

describe("resolve --release --all", () => {
  const ALL = ["resolve", "--release", "--all", "--operation", "orders.create"];

  test("frees the operation's held and failed keys after a yes, and no other key", async () => {
    const { command, json, fail, hang, order, retry, states, recordsFor, put } = await setUp();
    const failed = Array.from({ length: 12 }, (_, at) => `failed-${at}`);
    for (const key of failed) await fail(key);
    await fail("elsewhere", throwing, { operation: "orders.cancel" });
    await fail("repair");
    await json("resolve", "repair", "--hold", "--yes");
    await order("completed");
    await hang("held", HOLD);
    await hang("running", { ...HOLD, leaseSeconds: 3600 });
    passTime(61_000);
    const untouched = () => Promise.all(["elsewhere", "repair", "completed", "running"].map(recordsFor));
    const [before, statesBefore] = [await untouched(), await states()];

    const dryRun = await command(ALL);
    expect(dryRun.code).toBe(4);
    expect(dryRun.err).toContain(`12 failed: ${put}\n  1 held: not known\n\nPlan: Release 13 keys`);
    expect(await states()).toEqual(statesBefore);

    const { code, released, underRepair } = await json(...ALL, "--yes");
    expect({ code, underRepair }).toEqual({ code: 0, underRepair: 1 });
    expect(released.map(({ key }) => key).sort()).toEqual([...failed, "held"].sort());
    expect(await untouched()).toEqual(before);
    for (const key of ["failed-0", "held"]) expect((await retry(key)).statusCode).toBe(201);
    expect((await json(...ALL, "--yes")).code).toBe(3);
  });

  test("leaves alone a key that changed, or that failed, while the operator read the plan", async () => {
    const { command, json, fail, states } = await setUp();
    await fail("shown");
    await fail("taken");
    async function confirm() {
      await fail("later");
      return (await json("resolve", "taken", "--hold", "--yes")).code === 0;
    }
    const { code, out } = await command(ALL, { confirm });
    expect(code).toBe(4);
    expect(out).toMatch(/^Released 1 key\..*changed since.*key "taken"/s);
    expect(await states()).toEqual({ later: "failed", taken: "held" });
  });

  test("is narrowed by --tenant and --since", async () => {
    const { json, fail, states } = await setUp();
    await fail("early");
    passTime(7_200_000);
    await fail("recent");
    await fail("theirs", throwing, { tenant: () => "other" });
    await json(...ALL, "--tenant", "acme", "--since", "1h", "--yes");
    expect(await states()).toEqual({ early: "failed", theirs: "failed" });
  });

  test("is never implied, and goes with nothing else", async () => {
    const { command } = await setUp();
    for (const args of [
      ["--release", "--operation", "orders.create"],
      ["--release", "--all"],
      ["--hold", "--all", "--operation", "orders.create"],
      ["key", "--release", "--all", "--operation", "orders.create"],
    ]) {
      const { code, err } = await command(["resolve", "--yes", ...args]);
      expect({ code, err }).toEqual({ code: 2, err: expect.stringContaining("--all") });
    }
  });
});
