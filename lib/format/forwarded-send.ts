import type { Scope } from "../base/key.ts";
import type { TraceContext } from "../base/trace.ts";
import type { Item } from "./item.ts";
import { EVENT_FORMAT, outboxItem } from "./outbox-event.ts";

/** Not `EVENT_FORMAT`, so that a publisher that knows only events parks a send, and never gives it to its sink. */
const SEND_FORMAT = 2;

/** The largest message, with its attributes: what every topic and bus takes, and every queue that may be forwarded to. */
export const MAX_SEND_BYTES = 262_144;

/** The call that the publisher makes, by its IAM action. It is the `type` of the item's `event`. */
export type SendAction = "sqs:SendMessage" | "sns:Publish" | "events:PutEvents";

/** One message that a captured handler sent. */
export interface ForwardedSend {
  action: SendAction;
  /** A queue's URL, a topic's ARN, or a bus's name or ARN. */
  destination: string;
  /** `MessageBody`, `Message` or `Detail`. */
  body: string;
  parameters: SendParameters;
}

/** The message's other members, under the SDK's names. Bytes are in base64, and `Time` is in ISO 8601. */
interface SendParameters {
  MessageAttributes?: StoredAttributes;
  MessageSystemAttributes?: StoredAttributes;
  Time?: string;
  [name: string]: unknown;
}

export type StoredAttributes = Record<string, { DataType: string; StringValue?: string; BinaryValue?: string }>;

/** An item of the outbox table. Its `event` has no data: it says whose the send is, for logs and for the command. */
export function sendItem(
  { action, destination, body, parameters }: ForwardedSend,
  { id, position }: { id: string; position: number },
  scope: Scope,
  trace?: TraceContext,
): Item {
  return {
    ...outboxItem({ id, type: action, data: undefined, position, subject: scope.resource }, scope, trace),
    format: { N: `${SEND_FORMAT}` },
    destination: { S: destination },
    // Apart from the JSON, where a body's quotes would count double.
    body: { S: body },
    parameters: { S: JSON.stringify(parameters) },
  };
}

/** Whether this release can read an item of the outbox table. */
export function isKnownFormat({ format, destination }: { format: number; destination?: string }): boolean {
  return format === (destination === undefined ? EVENT_FORMAT : SEND_FORMAT);
}
