import { randomUUID } from "node:crypto";
import { beforeEach, expect, test, vi } from "vitest";
import { acceptCall } from "../../lib/capture/sends/accept.ts";
import { forwardedItems } from "../../lib/capture/sends/forward.ts";
import { CannotWait } from "../../lib/capture/sends/rules.ts";

const QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/emails";
const TOPIC = "arn:aws:sns:us-east-1:123456789012:news";
const FAR_QUEUE = QUEUE.replace("us-east-1", "eu-west-1");
const FAR_TOPIC = TOPIC.replace("us-east-1", "eu-west-1");
const busArn = (account) => `arn:aws:events:us-east-1:${account}:event-bus/shop`;
beforeEach(() => {
  vi.stubEnv("OUTBOX_FORWARD", `${[QUEUE, `${QUEUE}.fifo`, FAR_QUEUE, TOPIC, `${TOPIC}.fifo`, FAR_TOPIC]}, shop`);
});

const scope = { tenant: "", operation: "send", resource: "", key: "k" };
const functionArn = "arn:aws:lambda:us-east-1:123456789012:function:send";
function call(clientName, commandName, input, more = {}) {
  const [operation, region] = [commandName.replace("Command", ""), "us-east-1"];
  try {
    const accepted = acceptCall({ clientName, operation, input, region, ...more }, randomUUID);
    return (
      accepted && { ...accepted, items: forwardedItems(accepted.messages, { scope, region, functionArn, ...more }) }
    );
  } catch (error) {
    if (!(error instanceof CannotWait)) throw error;
    return { reason: error.message };
  }
}
const sqs = (members, more?) =>
  call("SQSClient", "SendMessageCommand", { QueueUrl: QUEUE, MessageBody: "secret", ...members }, more);
const sqsBatch = (Entries) => call("SQSClient", "SendMessageBatchCommand", { QueueUrl: QUEUE, Entries });
const sns = (members) => call("SNSClient", "PublishCommand", { TopicArn: TOPIC, Message: "secret", ...members });
const snsBatch = (PublishBatchRequestEntries) =>
  call("SNSClient", "PublishBatchCommand", { TopicArn: TOPIC, PublishBatchRequestEntries });
const EVENT = { EventBusName: "shop", Source: "shop", DetailType: "paid", Detail: '{"a":"secret"}' };
const bus = (members, more?) =>
  call("EventBridgeClient", "PutEventsCommand", { Entries: [EVENT, { ...EVENT, ...members }], ...more });
const attribute = (DataType, StringValue, name = "a") => ({ MessageAttributes: { [name]: { DataType, StringValue } } });
const perTransport = (Message) => sns({ MessageStructure: "json", Message });
const entries = (count, members) => Array.from({ length: count }, (_, at) => ({ Id: `${at}`, ...members }));

test.each([
  ["a queue in another region", "another region", () => sqs({ QueueUrl: FAR_QUEUE })],
  ["a topic in another region", "another region", () => sns({ TopicArn: FAR_TOPIC })],
  ["a FIFO queue with no group", "MessageGroupId", () => sqs({ QueueUrl: `${QUEUE}.fifo` })],
  ["a FIFO topic with no group", "MessageGroupId", () => sns({ TopicArn: `${TOPIC}.fifo` })],
  [
    "a delay on a FIFO queue",
    "DelaySeconds",
    () => sqs({ QueueUrl: `${QUEUE}.fifo`, MessageGroupId: "a", DelaySeconds: 1 }),
  ],
  ["a text to a phone", "not go to a topic", () => sns({ TopicArn: undefined, PhoneNumber: "+15555550100" })],
  ["a global endpoint", "EndpointId", () => bus({}, { EndpointId: "abcde.veo" })],
  ["a client that speaks XML", "too old", () => sqs({}, { contentType: "application/x-www-form-urlencoded" })],
  ["an empty body", "MessageBody", () => sqs({ MessageBody: "" })],
  ["a body that is no string", "MessageBody", () => sqs({ MessageBody: { a: 1 } })],
  ["a control character", "MessageBody", () => sqs({ MessageBody: "secret\u0000" })],
  ["half a surrogate pair", "Message", () => sns({ Message: "secret\ud800" })],
  ["a delay over 15 minutes", "DelaySeconds", () => sqs({ DelaySeconds: 901 })],
  ["a deduplication id", "MessageDeduplicationId", () => sqs({ MessageDeduplicationId: "a" })],
  ["a reserved attribute", "attribute's name", () => sqs(attribute("String", "secret", "AWS.a"))],
  ["two dots in a name", "attribute's name", () => sqs(attribute("String", "secret", "a..b"))],
  ["an empty attribute", "attribute a", () => sqs(attribute("String", ""))],
  ["a word as a number", "attribute a", () => sqs(attribute("Number", "secret"))],
  ["a number of 39 digits", "attribute a", () => sqs(attribute("Number", "1".repeat(39)))],
  ["text as binary", "attribute a", () => sqs(attribute("Binary", "secret"))],
  ["an array that is none", "attribute a", () => sns(attribute("String.Array", "secret"))],
  [
    "another system attribute",
    "system",
    () => sqs({ MessageSystemAttributes: attribute("String", "x").MessageAttributes }),
  ],
  ["a subject of two lines", "Subject", () => sns({ Subject: "a\nb" })],
  ["a JSON structure with no default", "MessageStructure", () => perTransport('{"sqs":"secret"}')],
  ["a JSON structure with a name twice", "MessageStructure", () => perTransport('{"default":"a","default":"b"}')],
  ["a detail that is no object", "Detail", () => bus({ Detail: "[1]" })],
  ["a detail that is no JSON", "Detail", () => bus({ Detail: "{secret" })],
  ["an integer over 64 bits", "Detail", () => bus({ Detail: '{"a":-9223372036854775809}' })],
  ["an event with no source", "lacks a Source", () => bus({ Source: undefined })],
  ["one of AWS's sources", "Source", () => bus({ Source: "aws.s3" })],
  ["a time that is none", "Time", () => bus({ Time: new Date(Number.NaN) })],
  ["an empty batch", "1 to 10", () => sqsBatch([])],
  ["a batch of 11", "1 to 10", () => sqsBatch(entries(11, { MessageBody: "a" }))],
  ["an id twice", "one Id", () => sqsBatch(entries(2, { Id: "a", MessageBody: "a" }))],
  ["markup as an id", "entry's Id", () => snsBatch([{ Id: "</Id>", Message: "a" }])],
  ["a message over 256 KiB", "256 KiB", () => sqs({ MessageBody: "é".repeat(131_072), ...attribute("String", "b") })],
  ["an SNS batch over 256 KiB", "too large", () => snsBatch(entries(2, { Message: "x".repeat(140_000) }))],
])("%s is left to the service, with a reason that quotes no value", (_name, why, send) => {
  const { reason, items } = send();
  expect(items).toBeUndefined();
  expect(reason).toContain(why);
  expect(reason).not.toContain("secret");
});

test.each([
  ["256 KiB of quotes", () => sqs({ MessageBody: '"'.repeat(262_144) })],
  ["members that are undefined or null", () => sqs({ DelaySeconds: undefined, MessageAttributes: null })],
  ["a topic as `TargetArn`", () => sns({ TopicArn: undefined, TargetArn: TOPIC })],
  ["a message for each transport", () => perTransport('{"default":"a \\"b\\"","sqs":""}')],
  ["our own bus by its ARN", () => bus({ EventBusName: busArn(123456789012) })],
])("%s can be forwarded", (_name, send) => {
  expect(send()).toMatchObject({ reply: { statusCode: 200 }, items: expect.any(Array) });
});

test("any other command is no send", () => {
  expect(call("SQSClient", "DeleteMessageCommand", { QueueUrl: QUEUE })).toBeUndefined();
  expect(call("IoTDataPlaneClient", "PublishCommand", { topic: "a" })).toBeUndefined();
});

test.each([
  ["a queue that is not listed", () => sqs({ QueueUrl: `${QUEUE}2` })],
  ["the default bus, which is not listed", () => bus({ EventBusName: undefined })],
  ["a bus of the same name in another account", () => bus({ EventBusName: busArn(210987654321) })],
  ["a FIFO queue", () => sqs({ QueueUrl: `${QUEUE}.fifo`, MessageGroupId: "a" })],
  ["a FIFO topic", () => sns({ TopicArn: `${TOPIC}.fifo`, MessageGroupId: "a" })],
  ["attributes that outgrow an item", () => sqs(attribute("String", '"'.repeat(250_000)))],
])("%s is not for the publisher", (_name, send) => {
  expect(send()).toMatchObject({ reply: { statusCode: 200 }, items: undefined });
});
