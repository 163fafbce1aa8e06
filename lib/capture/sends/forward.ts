import { randomUUID } from "node:crypto";
import type { Scope } from "../../base/key.ts";
import type { TraceContext } from "../../base/trace.ts";
import { MAX_SEND_BYTES, sendItem } from "../../format/forwarded-send.ts";
import { type Item, itemBytes } from "../../format/item.ts";
import { attributeBytes } from "./attributes.ts";
import type { Message, SendCommand } from "./command.ts";
import { putEvents } from "./eventbridge.ts";
import { demand, membersOf, Unforwardable } from "./rules.ts";
import { publish, publishBatch } from "./sns.ts";
import { sendMessage, sendMessageBatch } from "./sqs.ts";

/** A handler's call, as a middleware of the SDK sees it. */
export interface SdkCall {
  /** Such as `SQSClient`. */
  clientName: string;
  /** Such as `SendMessageCommand`. */
  commandName: string;
  input: object;
  region: string;
  /** Of the HTTP request. An old SQS client speaks XML, and could not read the reply. */
  contentType?: string;
  /** Gives the account, without which a bus's ARN cannot be matched with its name. */
  functionArn?: string;
}

export interface SendOrigin {
  scope: Scope;
  trace?: TraceContext;
  /** The id of the next outbox entry. */
  newId(): string;
}

export interface Forwarded {
  /** For the outbox table, one for each message. */
  items: Item[];
  /** What the service would have answered. */
  reply: { statusCode: 200; headers: Record<string, string>; body: Uint8Array };
}

export interface NotForwarded {
  /** Names the call and the cure. */
  reason: string;
}

const COMMANDS = new Map<string, SendCommand>([
  ["SQSClient SendMessageCommand", sendMessage],
  ["SQSClient SendMessageBatchCommand", sendMessageBatch],
  ["SNSClient PublishCommand", publish],
  ["SNSClient PublishBatchCommand", publishBatch],
  ["EventBridgeClient PutEventsCommand", putEvents],
]);

/** DynamoDB's 400 KB, less what the publisher adds to an item. */
const MAX_ITEM_BYTES = 400_000;
const REGION = /^(?:arn:[^:]+:[^:]+:|https:\/\/sqs\.(?=[^./]+\.amazonaws\.))([^:.]+)/;

/** Turns a send into outbox entries and a reply: all of its messages, or none. `undefined` for any other call. */
export function forwardSend(call: SdkCall, origin: SendOrigin): Forwarded | NotForwarded | undefined {
  const command = COMMANDS.get(`${call.clientName} ${call.commandName}`);
  if (!command) return undefined;
  try {
    return forward(command, call, origin);
  } catch (error) {
    if (!(error instanceof Unforwardable)) throw error;
    const name = call.commandName.replace(/Command$/, "");
    return { reason: `${name} is not forwarded, since ${error.message}. Change that, or use \`once.emit\`.` };
  }
}

function forward(command: SendCommand, call: SdkCall, { scope, trace, newId }: SendOrigin): Forwarded {
  const { protocol } = command;
  const messages = command.messages(membersOf(call.input, "input"));
  for (const { destination } of messages) {
    demand(isListed(destination, call), "OUTBOX_FORWARD lacks its destination, which `outbox.forward` in CDK adds");
    demand((REGION.exec(destination)?.[1] ?? call.region) === call.region, "its destination is in another region");
  }
  demand(call.contentType?.startsWith(protocol.request) ?? true, "its client is too old, or has another `protocol`");
  const sizes = messages.map(messageBytes);
  demand(Math.max(...sizes) <= MAX_SEND_BYTES, "a message is over 256 KiB");
  demand(sizes.reduce((sum, bytes) => sum + bytes) <= command.maxCallBytes, "the batch is too large");

  const accepted = messages.map((message) => ({ ...message, id: newId() }));
  const items = accepted.map((message, position) => sendItem(message, { id: message.id, position }, scope, trace));
  demand(Math.max(...items.map(itemBytes)) <= MAX_ITEM_BYTES, "a message does not fit an item of the outbox");
  const requestId = randomUUID();
  const headers = { "content-type": protocol.reply, "x-amzn-requestid": requestId };
  return { items, reply: { statusCode: 200, headers, body: Buffer.from(command.reply(accepted, requestId)) } };
}

function isListed(destination: string, { region, functionArn = "" }: SdkCall): boolean {
  const [, partition, , , account] = functionArn.split(":");
  // A bus of that name in another account is another bus.
  const ownBus = `arn:${partition}:events:${region}:${account}:event-bus/`;
  const listed = (process.env.OUTBOX_FORWARD ?? "").split(",").map((name) => name.trim());
  return listed.some((name) => destination === name || destination === ownBus + name);
}

function messageBytes({
  body,
  parameters: { MessageAttributes, Source, DetailType, Resources, Time },
}: Message): number {
  const ofEvent = [Source, DetailType, Resources, Time].flat().join("");
  return Buffer.byteLength(body + ofEvent) + attributeBytes(MessageAttributes);
}
