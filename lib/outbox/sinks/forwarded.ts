import { EventBridgeClient } from "@aws-sdk/client-eventbridge";
import { PublishBatchCommand, SNSClient } from "@aws-sdk/client-sns";
import { SQSClient } from "@aws-sdk/client-sqs";
import type { ForwardedSend, SendAction, StoredAttributes } from "../../format/forwarded-send.ts";
import { AWS_BATCH_LIMITS, sendNumbered } from "./aws.ts";
import { busSink } from "./eventbridge.ts";
import type { BatchSink, SinkEntry } from "./sink.ts";
import { queueSink } from "./sqs.ts";

export interface ForwardClients {
  sqs?: SQSClient;
  sns?: SNSClient;
  eventBridge?: EventBridgeClient;
}

/** What an entry's `json` holds for these sinks. */
export type ForwardedMessage = Pick<ForwardedSend, "body" | "parameters">;

/** `undefined` for an action that this release does not know. */
export type ForwardingSinks = (action: string, destination: string) => BatchSink | undefined;

/** One sink for each destination of forwarded sends. No client is made before a send needs it. */
export function forwardingSinks({ sqs, sns, eventBridge }: ForwardClients = {}): ForwardingSinks {
  const makers: Record<SendAction, (destination: string) => BatchSink> = {
    "sqs:SendMessage"(queueUrl) {
      sqs ??= new SQSClient({ useQueueUrlAsEndpoint: false });
      return queueSink(sqs, queueUrl, (entry) => asSent("MessageBody", entry));
    },
    "sns:Publish"(topicArn) {
      sns ??= new SNSClient();
      return topicSink(sns, topicArn);
    },
    "events:PutEvents"(bus) {
      eventBridge ??= new EventBridgeClient();
      return busSink(eventBridge, bus, (entry) => asSent("Detail", entry));
    },
  };
  const sinks = new Map<string, BatchSink>();
  return (action, destination) => {
    if (!Object.hasOwn(makers, action)) return undefined;
    const name = `${action} ${destination}`;
    if (!sinks.has(name)) sinks.set(name, makers[action as SendAction](destination));
    return sinks.get(name);
  };
}

function topicSink(client: SNSClient, TopicArn: string): BatchSink {
  return {
    ...AWS_BATCH_LIMITS,
    send: (entries, abortSignal) =>
      sendNumbered(
        entries,
        (entry) => asSent("Message", entry),
        (PublishBatchRequestEntries) =>
          client.send(new PublishBatchCommand({ TopicArn, PublishBatchRequestEntries }), { abortSignal }),
      ),
  };
}

/** The members that the handler gave the SDK. */
function asSent<BodyName extends string>(bodyName: BodyName, { json }: SinkEntry): Record<BodyName, string> {
  const { body, parameters }: ForwardedMessage = JSON.parse(json);
  const { MessageAttributes, Time } = parameters;
  return {
    ...parameters,
    ...(MessageAttributes && { MessageAttributes: withBytes(MessageAttributes) }),
    ...(Time && { Time: new Date(Time) }),
    [bodyName]: body,
  } as Record<BodyName, string>;
}

function withBytes(attributes: StoredAttributes): object {
  return Object.fromEntries(
    Object.entries(attributes).map(([name, { BinaryValue, ...others }]) => [
      name,
      BinaryValue ? { ...others, BinaryValue: Buffer.from(BinaryValue, "base64") } : others,
    ]),
  );
}
