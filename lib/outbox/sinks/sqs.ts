import { SendMessageBatchCommand, SQSClient } from "@aws-sdk/client-sqs";
import { IdempotencyError } from "../../base/errors.ts";
import { sha256 } from "../../base/hash.ts";
import type { OutboxEvent } from "../../format/outbox-event.ts";
import { AWS_BATCH_LIMITS, callFailed, entryFailed } from "./aws.ts";
import type { BatchSink } from "./sink.ts";

export interface SqsSinkOptions {
  /** A queue whose name ends in `.fifo` gets one message group for each subject of each tenant. */
  queueUrl: string;
  /** Default: one made from the environment. */
  client?: SQSClient;
}

/** The message's body is the CloudEvent. */
export function sqsSink(options: SqsSinkOptions): BatchSink {
  const { queueUrl, client = new SQSClient({ useQueueUrlAsEndpoint: false }) } = options;
  if (!queueUrl) throw new IdempotencyError("invalid_options", "`sqsSink` needs a `queueUrl`.");
  const isFifo = queueUrl.endsWith(".fifo");
  return {
    ...AWS_BATCH_LIMITS,
    async send(entries, abortSignal) {
      const Entries = entries.map(({ event, json, deduplicationId }, at) => ({
        Id: `${at}`,
        MessageBody: json,
        ...(isFifo && { MessageGroupId: groupOf(event), MessageDeduplicationId: deduplicationId }),
      }));
      try {
        const reply = await client.send(new SendMessageBatchCommand({ QueueUrl: queueUrl, Entries }), { abortSignal });
        return entries.flatMap((entry, at) =>
          reply.Successful?.some(({ Id }) => Id === `${at}`)
            ? []
            : [entryFailed(entry, reply.Failed?.find(({ Id }) => Id === `${at}`)?.Code)],
        );
      } catch (error) {
        return callFailed(entries, error);
      }
    },
  };
}

/** A hash, because a group id is at most 128 characters of printable ASCII. */
function groupOf({ tenant, subject, id }: OutboxEvent): string {
  return sha256(JSON.stringify([tenant, subject ?? id]));
}
