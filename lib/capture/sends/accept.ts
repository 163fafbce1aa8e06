// Reads a call that sends messages, and makes the reply that its service would give.
import { randomUUID } from "node:crypto";
import { MAX_SEND_BYTES } from "../../format/forwarded-send.ts";
import type { SdkReply } from "../../watch/types.ts";
import { attributeBytes } from "./attributes.ts";
import type { Accepted, Message, SendCommand } from "./command.ts";
import { putEvents } from "./eventbridge.ts";
import { demand, membersOf } from "./rules.ts";
import { publish, publishBatch } from "./sns.ts";
import { sendMessage, sendMessageBatch } from "./sqs.ts";

interface SendCall {
  /** Such as `SQSClient`. */
  clientName: string;
  /** Such as `SendMessage`. */
  operation: string;
  input: object;
  region: string;
  /** Of the HTTP request. An old SQS client speaks XML, and could not read the reply. */
  contentType?: string | undefined;
}

export interface AcceptedCall {
  messages: Accepted[];
  reply: SdkReply;
}

const COMMANDS = new Map<string, SendCommand>([
  ["SQSClient SendMessage", sendMessage],
  ["SQSClient SendMessageBatch", sendMessageBatch],
  ["SNSClient Publish", publish],
  ["SNSClient PublishBatch", publishBatch],
  ["EventBridgeClient PutEvents", putEvents],
]);

const REGION = /^(?:arn:[^:]+:[^:]+:|https:\/\/sqs\.(?=[^./]+\.amazonaws\.))([^:.]+)/;

/** Accepts all of a call's messages, or throws `CannotWait`. Gives `undefined` for a call that is no send. */
export function acceptCall(call: SendCall, newId: () => string): AcceptedCall | undefined {
  const command = COMMANDS.get(`${call.clientName} ${call.operation}`);
  if (!command) return undefined;
  const { protocol } = command;
  const given = command.messages(membersOf(call.input, "input"));
  for (const { destination } of given) {
    demand((REGION.exec(destination)?.[1] ?? call.region) === call.region, "its destination is in another region");
  }
  demand(call.contentType?.startsWith(protocol.request) ?? true, "its client is too old, or has another `protocol`");
  const sizes = given.map(messageBytes);
  demand(Math.max(...sizes) <= MAX_SEND_BYTES, "a message is over 256 KiB");
  demand(sizes.reduce((sum, bytes) => sum + bytes) <= command.maxCallBytes, "the batch is too large");

  const messages = given.map((message) => ({ ...message, id: newId() }));
  const requestId = randomUUID();
  const headers = { "content-type": protocol.reply, "x-amzn-requestid": requestId };
  return { messages, reply: { statusCode: 200, headers, body: Buffer.from(command.reply(messages, requestId)) } };
}

export function messageBytes({
  body,
  parameters: { MessageAttributes, Source, DetailType, Resources, Time },
}: Message): number {
  const ofEvent = [Source, DetailType, Resources, Time].flat().join("");
  return Buffer.byteLength(body + ofEvent) + attributeBytes(MessageAttributes);
}
