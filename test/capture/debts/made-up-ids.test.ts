import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { gzipSync } from "node:zlib";
import { ScanCommand } from "@aws-sdk/lib-dynamodb";
import { idempotency } from "lambda-idempotency-kit";
import middy from "middy7";
import { beforeEach, describe, expect, test } from "vitest";
import { gate } from "../../support/faults.ts";
import { post } from "../../support/kit.ts";
import { startProvider } from "../bed.ts";
import { CREATED, setUpSends } from "./bed.ts";

const { kit, behind, front, scene, publish, putEvents } = await setUpSends();

test("an id that stays inside the handler, or is only logged, costs nothing", async () => {
  let logged = "";
  const { run, count, seen } = await scene(async ({ send }) => {
    logged = inspect(await send());
  });
  expect(await run()).toMatchObject(CREATED);
  expect(logged).toMatch(/MessageId: '[\da-f-]{36}'/);
  expect([count.runs, seen("unprotected")]).toEqual([1, []]);
});

test.each([
  ["the response", (id) => ({ statusCode: 201, body: id })],
  ["a header, in upper case", (id) => ({ statusCode: 201, headers: { id: id.toUpperCase() } })],
  [
    "a compressed response",
    (id) => ({ statusCode: 201, isBase64Encoded: true, body: gzipSync(id).toString("base64") }),
  ],
  ["a token in base64", (id) => ({ statusCode: 201, body: Buffer.from(`{"a":"${id}"}`).toString("base64url") })],
  ["a pending write", (id, { save }) => save({ messageId: id }).then(() => CREATED)],
  ["a pending write, cut short", (id, { save }) => save({ messageId: id.slice(0, 8) }).then(() => CREATED)],
  ["a staged write", (id, _calls, once) => once.put({ TableName: kit.ordersTable, Item: { id } })],
  ["a later send", (id) => putEvents(JSON.stringify({ id })).then(() => CREATED)],
  ["a call to a provider", async (id) => void (await fetch((await startProvider()).url, { method: "POST", body: id }))],
  ["a step", async (id, _calls, once) => void (await once.step("tell", { run: () => id, recover: () => "not-done" }))],
])("an id that turns up in %s is the real one, from a second run that steps aside at the send", async (_name, use) => {
  const ids = [];
  const { run, arrived, count, seen } = await scene(async (calls, once) => {
    ids.push((await calls.send()).MessageId);
    return use(ids.at(-1), calls, once);
  });
  const response = await run();
  expect(response).toMatchObject({ statusCode: 201 });
  expect(await arrived()).toMatchObject([{ MessageId: ids[1] }]);
  expect(JSON.stringify([response, behind.onBus])).not.toContain(ids[0]);
  expect(seen("unprotected")[0].reason).toMatch(/^SendMessage .* uses the id/);

  await run({ key: randomUUID() });
  expect(count.runs).toBe(3);
});

test("the ids of a topic and of a bus count too, and the first run's row is discarded", async () => {
  const { TopicArn, drain } = await behind.createTopic();
  const toTopic = await scene(async ({ save }) => save().then(() => publish(TopicArn, "a")));
  const { MessageId } = await toTopic.run();
  expect(await drain()).toMatchObject([{ MessageId }]);
  expect(await toTopic.rows()).toHaveLength(1);

  const toBus = await scene(() => putEvents("{}"));
  await toBus.run();
  expect([toBus.count.runs, behind.onBus.length]).toEqual([2, 1]);
});

test("the Middy middleware pays too", async () => {
  const { bare, settings, key, arrived, seen } = await scene();
  expect(await post(middy().use(idempotency(settings)).handler(bare), { key })).toMatchObject(CREATED);
  expect([(await arrived()).length, seen("unprotected")]).toEqual([1, []]);
});

test("it cannot run a handler twice, so it answers 503, and a retry gets the real id in any process", async () => {
  const { bare, settings, key, arrived } = await scene(async ({ send }) => ({
    statusCode: 201,
    body: (await send()).MessageId,
  }));
  const deployed = () => middy().use(idempotency(settings)).handler(bare);
  const first = deployed();
  expect(await post(first, { key })).toMatchObject({ statusCode: 503 });
  const answers = [await post(deployed(), { key }), await post(first, { key: randomUUID() })];
  expect(await arrived()).toMatchObject(answers.map(({ body }) => ({ MessageId: body })));
});

describe("an id that is first read while the kit steps aside for another call", () => {
  async function work({ send, save }) {
    const sent = await send();
    const scanned = kit.local.client.send(new ScanCommand({ TableName: kit.ordersTable, Limit: 1 }));
    await steppingAside.reached;
    await Promise.all([save({ messageId: sent.MessageId }), scanned]);
  }
  let steppingAside: ReturnType<typeof gate>;
  beforeEach(() => {
    steppingAside = gate();
    steppingAside.open();
    front.answer = () => void steppingAside.pass();
  });

  test("is the real one under the wrapper", async () => {
    const { run, rows, arrived } = await scene(async (calls) => {
      const scanning = () => kit.local.client.send(new ScanCommand({ TableName: kit.ordersTable, Limit: 1 }));
      const sent = await calls.send();
      await Promise.all([scanning(), sleep(5).then(() => calls.save({ messageId: sent.MessageId }))]);
    });
    expect(await run()).toMatchObject(CREATED);
    expect(await rows()).toMatchObject((await arrived()).map(({ MessageId }) => ({ messageId: MessageId })));
  });

  test("never leaves under a middleware, and the next request gets the real one", async () => {
    const { bare, settings, key, rows } = await scene(work);
    const handler = middy().use(idempotency(settings)).handler(bare);
    expect(await post(handler, { key })).toMatchObject({ statusCode: 503 });
    expect(await rows()).toEqual([]);
    expect(await post(handler, { key: randomUUID() })).toMatchObject(CREATED);
  });
});
