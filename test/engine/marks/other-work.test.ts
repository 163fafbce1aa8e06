// Different work under one key, beyond the wrapper and beyond HTTP's scope.
import { randomUUID } from "node:crypto";
import middy from "@middy/core";
import { idempotency, idempotentBatch, idempotentWebhook } from "lambda-idempotency-kit";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { failedIds, onBus, sqsRecord } from "../../support/events.ts";
import { bodyOf, post } from "../../support/kit.ts";
import { setUpWatchedKit } from "../../support/watching.ts";

const { options, wrap, now, warnings } = await setUpWatchedKit();
const byKey = { key: () => now.key };

describe("in one Lambda", () => {
  test("a second middleware never gives the first one's result", async () => {
    const shared = { ...options, ...byKey };
    const [charge, ship] = ["charged", "shipped"].map((result) => middy(async () => result).use(idempotency(shared)));
    await charge({}, lambdaContext());
    await expect(ship({}, lambdaContext())).rejects.toThrow("`operation`");
    expect(await charge({}, lambdaContext())).toBe("charged");
  });

  test("a second webhook on the same route is not acknowledged for the first one's work", async () => {
    const verified = { ...options, verify: () => now.key };
    const [bill, ship] = [() => "billed", () => "shipped"].map((work) => idempotentWebhook(work, verified));
    await post(bill, {});
    expect(bodyOf(await post(ship, {})).detail).toContain("`operation`");
    expect((await post(bill, {})).body).toBe("billed");
  });
});

describe("under a `key` and `fingerprint` that see only an id", () => {
  const onTopic = (members) => ({
    Records: [{ Sns: { TopicArn: "orders", MessageId: randomUUID(), Message: "{}", ...members } }],
  });

  test.each([
    ["SNS topic", (TopicArn) => onTopic({ TopicArn })],
    ["SNS attribute for the type", (Value) => onTopic({ MessageAttributes: { eventType: { Value } } })],
    ["EventBridge source", (source) => ({ ...onBus({}, "Updated"), source })],
    ["Cognito trigger", (triggerSource) => ({ triggerSource, userName: "ani" })],
    ["S3 event", (eventName) => ({ Records: [{ eventName, s3: {} }] })],
  ])("another %s is refused, and runs once `resource` names it", async (_what, eventOf) => {
    const work = vi.fn();
    const send = (kind, more?) =>
      wrap(work, { ...byKey, fingerprint: () => 1, ...more })(eventOf(kind), lambdaContext());
    for (const _delivery of [1, 2]) await send("a");
    await expect(send("b")).rejects.toThrow("`resource`");
    await send("b", { resource: () => "b" });
    expect(work).toHaveBeenCalledTimes(2);
  });

  test.each([
    { name: "action", failed: 1, warned: 1 },
    { name: "tenantId", failed: 1, warned: 1 },
    { name: "colour", failed: 0, warned: 1 },
    { name: "traceparent", failed: 0, warned: 0 },
    { name: "sentAt", failed: 0, warned: 0 },
  ])("of two SQS messages that differ in $name, $failed fails, with $warned warning", async (row) => {
    const Records = ["a", "b"].map((stringValue) => ({
      ...sqsRecord({}),
      messageAttributes: { [row.name]: { stringValue } },
    }));
    const consume = idempotentBatch(() => {}, { ...options, ...byKey, onError() {} });
    expect(failedIds(await consume({ Records }, lambdaContext()))).toHaveLength(row.failed);
    expect(warnings()).toHaveLength(row.warned);
  });
});

describe("bytes that are not UTF-8", () => {
  test("count by their place in a query", async () => {
    await post(wrap(), { key: now.key, path: "/orders?a=%FC&b=%F6" });
    expect((await post(wrap(), { key: now.key, path: "/orders?a=%F6&b=%FC" })).statusCode).toBe(409);
  });

  test.each([[undefined], [z.object({ n: z.string() })]])("tell a stream's messages apart (%#)", async (schema) => {
    const Records = ["ü", "ü", "ö"].map((n, at) => ({
      eventID: randomUUID(),
      kinesis: { sequenceNumber: `${at}`, data: Buffer.from(JSON.stringify({ n }), "latin1").toString("base64") },
    }));
    const consume = idempotentBatch(() => {}, { ...options, ...byKey, schema, onError() {} });
    expect(failedIds(await consume({ Records }, lambdaContext()))).toEqual(["2"]);
  });
});

test("a `resource` that makes NaN of a missing id does not replay one order for another", async () => {
  const handler = wrap(undefined, { resource: (event) => `${Number(event.pathParameters.orderId)}` });
  const capture = (id) => post(handler, { key: now.key, route: "/orders/{id}", path: `/orders/${id}` });
  await capture(1);
  expect(bodyOf(await capture(2)).detail).toContain("`resource`");
});

describe("a key that crosses is warned of", () => {
  test("between two hosts", async () => {
    for (const Host of ["a.example", "b.example"]) await post(wrap(), { key: now.key, headers: { Host } });
    expect(warnings()).toEqual([expect.stringContaining("`resource`")]);
  });

  test.each([
    ["AppSync fields", (fieldName) => ({ arguments: {}, info: { parentTypeName: "Mutation", fieldName } })],
    ["WebSocket routes", (routeKey) => ({ requestContext: { routeKey, connectionId: "c" } })],
  ])("between two %s under one `operation`", async (_what, eventOf) => {
    const handler = wrap(vi.fn(), { ...byKey, operation: "orders", tenant: () => "ani", fingerprint: () => 1 });
    for (const name of ["buy", "sell"]) await handler(eventOf(name), lambdaContext());
    expect(warnings()).toEqual([expect.stringContaining("`resource`")]);
  });
});
