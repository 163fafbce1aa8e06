import { DescribeEventBusCommand, EventBridgeClient, PutEventsCommand } from "@aws-sdk/client-eventbridge";
import { SendMessageBatchCommand, SQSClient } from "@aws-sdk/client-sqs";
import { mockClient } from "aws-sdk-client-mock";
import { eventBridgeSink, outboxPublisher, redriveEvent, sqsSink } from "lambda-idempotency-kit/outbox";
import { afterAll, expect, test } from "vitest";
import { DUMMY_AWS, failedIds, setUpOutbox, startSqs, streamOf } from "../support/events.ts";
import { passTime } from "../support/kit.ts";

const kit = await setUpOutbox();
const sqs = await startSqs();
afterAll(sqs.stop);

const NOWHERE = { ...DUMMY_AWS, endpoint: "http://127.0.0.1:9" };
const publish = (sink, ids, options = {}) => outboxPublisher({ ...kit.outbox, sink, ...options })(streamOf(ids));
const statuses = async (ids) => (await kit.items(ids)).map(({ status }) => status);
const named = (name) => Object.assign(new Error(name), { name });

/** `errorFor(data)` gives an entry's error code. `calls` holds each call's entries. */
function mockBus(errorFor = (_data) => undefined) {
  const client = new EventBridgeClient(NOWHERE);
  const mock = mockClient(client);
  const calls = [];
  mock.on(PutEventsCommand).callsFake(({ Entries }) => {
    calls.push(Entries);
    const codes = Entries.map(({ Detail }) => errorFor(JSON.parse(Detail).data));
    return { Entries: codes.map((ErrorCode) => (ErrorCode ? { ErrorCode } : { EventId: "id" })) };
  });
  return { mock, calls, sink: eventBridgeSink({ client, eventBusName: "bus", source: "shop" }) };
}

test("when PutEvents answers 200 with entry 2 of 3 failed, 1 and 3 are sent and only 2 goes again", async () => {
  const ids = await kit.emit([1, 2, 3]);
  const { sink, calls } = mockBus((data) => (data === 2 && calls.length === 1 ? "InternalFailure" : undefined));
  expect(failedIds(await publish(sink, ids))).toEqual([ids[1]]);
  expect(await statuses(ids)).toEqual(["sent", "pending", "sent"]);
  expect(failedIds(await publish(sink, ids.slice(1)))).toEqual([]);
  const [{ event }] = await kit.items([ids[1]]);
  expect(calls[1]).toMatchObject([
    { EventBusName: "bus", Source: "shop", DetailType: "thing.happened", Detail: event },
  ]);
});

test("a call holds at most 10 events and 256 KiB", async () => {
  const { sink, calls } = mockBus();
  await publish(sink, await kit.emit(Array(23).fill(1)));
  await publish(
    sink,
    await kit.emit(["é".repeat(50_000), "é".repeat(50_000), "é".repeat(50_000), "x".repeat(249_000)]),
  );
  expect(calls.map((entries) => entries.length)).toEqual([10, 10, 3, 2, 1, 1]);
  for (const entries of calls) expect(Buffer.byteLength(JSON.stringify(entries))).toBeLessThan(256 * 1024);
});

test("events for a bus that does not exist stay pending, although PutEvents would answer 200", async () => {
  const ids = await kit.emit([1]);
  const { sink, mock } = mockBus();
  mock.on(DescribeEventBusCommand).rejects(named("ResourceNotFoundException"));
  await publish(sink, ids, { maxFailures: 1 });
  expect(await kit.items(ids)).toMatchObject([{ status: "pending", reason: "ResourceNotFoundException" }]);
  mock.on(DescribeEventBusCommand).rejects(named("AccessDeniedException"));
  await publish(sink, ids);
  expect(await statuses(ids)).toEqual(["sent"]);
});

test("a check of the bus that fails stops sending only while the bus is not known to exist", async () => {
  const { sink, mock } = mockBus();
  const fates = [];
  for (const answer of ["ThrottlingException", "", "InternalException", "ResourceNotFoundException", "TimeoutError"]) {
    passTime(61_000);
    mock.on(DescribeEventBusCommand).callsFake(() => (answer ? Promise.reject(named(answer)) : {}));
    const ids = await kit.emit([1]);
    await publish(sink, ids, { maxFailures: 1 });
    fates.push(...(await statuses(ids)));
  }
  expect(fates).toEqual(["pending", "sent", "sent", "pending", "pending"]);
});

test("an event that a policy forbids, and that gets its whole call denied, is parked alone", async () => {
  const ids = await kit.emit([1, "forbidden", 3]);
  const { sink } = mockBus((data) => {
    if (data === "forbidden") throw named("AccessDeniedException");
  });
  await publish(sink, ids, { maxFailures: 1 });
  expect(await statuses(ids)).toEqual(["sent", "parked", "sent"]);
});

test("a throttled entry is never parked, and a malformed one is", async () => {
  const ids = await kit.emit(["ThrottlingException", "MalformedDetail", ""]);
  await publish(mockBus((data) => data).sink, ids, { maxFailures: 1 });
  expect(await statuses(ids)).toEqual(["pending", "parked", "sent"]);
});

test("many malformed entries are parked, and as many internal failures are not", async () => {
  const { sink } = mockBus((data) => data);
  for (const [code, status] of Object.entries({ MalformedDetail: "parked", InternalFailure: "pending" })) {
    const ids = await kit.emit(Array(12).fill(code));
    await publish(sink, ids, { maxFailures: 1 });
    expect(await statuses(ids)).toEqual(Array(12).fill(status));
  }
});

test("SQS gets any text unchanged, with the characters that it rejects escaped", async () => {
  const queueUrl = await sqs.createQueue();
  const data = ["\ufffe\uffff", "\u0000\u001b", "\ud800", "é\\\uffff"];
  expect(failedIds(await publish(sqsSink({ client: sqs.client, queueUrl }), await kit.emit(data)))).toEqual([]);
  const bodies = (await sqs.drain(queueUrl)).map(({ Body }) => Body);
  expect(bodies.map((body) => JSON.parse(body).data)).toEqual(data);
  expect(bodies.join("")).toMatch(/^[ -\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]+$/u);
});

test("a FIFO queue gets one valid group for each tenant's subject, in order, and a redrive is not deduplicated", async () => {
  const queueUrl = await sqs.createQueue(".fifo");
  const sink = sqsSink({ client: sqs.client, queueUrl });
  const subject = "an order née ".repeat(30);
  const second = await kit.emit([2], { subject, version: 2 });
  const first = await kit.emit([1], { subject, version: 1 });
  await publish(sink, [...second, ...first]);
  await publish(sink, await kit.emit([3], { subject }, { user: "bob" }));
  const messages = await sqs.drain(queueUrl);
  const groups = new Map();
  for (const { Attributes, Body } of messages) {
    expect(`${Attributes.MessageGroupId} ${Attributes.MessageDeduplicationId}`).toMatch(/^[!-~]{1,128} [!-~]{1,128}$/);
    groups.set(Attributes.MessageGroupId, [...(groups.get(Attributes.MessageGroupId) ?? []), JSON.parse(Body).data]);
  }
  expect([...groups.values()].sort()).toEqual([[1, 2], [3]]);

  await redriveEvent(first[0], kit.backlog);
  await publish(sink, first);
  expect(await sqs.drain(queueUrl)).toHaveLength(1);
});

test("SQS's failures are read inside a 200, and a call that one message spoils fails that one alone", async () => {
  const ids = await kit.emit(["fine", "failed", "spoils"]);
  const client = new SQSClient(NOWHERE);
  mockClient(client)
    .on(SendMessageBatchCommand)
    .callsFake(({ Entries }) => {
      const holding = (data) => Entries.filter(({ MessageBody }) => JSON.parse(MessageBody).data === data);
      if (holding("spoils").length) throw named("InvalidMessageContents");
      return {
        Successful: holding("fine"),
        Failed: holding("failed").map(({ Id }) => ({ Id, Code: "InternalError" })),
      };
    });
  expect(failedIds(await publish(sqsSink({ client, queueUrl: "queue" }), ids))).toEqual(ids.slice(1));
  expect((await kit.items(ids)).map(({ reason }) => reason)).toEqual([
    undefined,
    "InternalError",
    "InvalidMessageContents",
  ]);
});

test("a queue that does not exist is an outage, and parks nothing", async () => {
  const ids = await kit.emit([1]);
  const sink = sqsSink({ client: sqs.client, queueUrl: `${await sqs.createQueue()}-gone` });
  expect(failedIds(await publish(sink, ids, { maxFailures: 1 }))).toEqual(ids);
  expect(await statuses(ids)).toEqual(["pending"]);
});
