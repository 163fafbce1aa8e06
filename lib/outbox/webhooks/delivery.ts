import { ChangeMessageVisibilityCommand, SQSClient } from "@aws-sdk/client-sqs";
import type { SQSBatchResponse, SQSEvent, SQSRecord } from "aws-lambda";
import { checkNumber } from "../../base/checks.ts";
import { IdempotencyError } from "../../base/errors.ts";
import { invocationOf, type LambdaContext } from "../../base/invocation.ts";
import { notify, type OutboxObservation } from "../../base/observe.ts";
import { within } from "../../base/time.ts";
import { startSpan, type Tracer, traceContext } from "../../base/trace.ts";
import type { OutboxEvent } from "../../format/outbox-event.ts";
import { logFailures } from "../options.ts";
import { reasonOf } from "../sinks/sink.ts";
import { postWebhook, type WebhookEndpoint, type WebhookFailure } from "./post.ts";

export interface WebhookDeliveryOptions {
  /** Where a tenant's events go; `""` stands for events that have none. With no endpoint, an event is dropped. */
  endpointFor(tenant: string): WebhookEndpoint | undefined | Promise<WebhookEndpoint | undefined>;
  /** The queue that feeds this handler, for putting off a failed message. Default: the environment's `WEBHOOK_QUEUE_URL`. */
  queueUrl?: string;
  /** Default: one made from the environment. */
  client?: SQSClient;
  /** How long finding an endpoint and posting to it may take, if the invocation has that long. Default: 15,000. */
  timeoutMs?: number;
  /** Told of every delivery and failure. Default: a warning on the console for failures. */
  observe?: (observation: OutboxObservation) => unknown;
  /** Opens a span for each delivery. Default: none; the event's `traceparent` is still sent. */
  tracer?: Tracer;
}

const FIRST_WAIT_SECONDS = 5;
/** SQS hides a message for 12 hours at most. */
const LONGEST_WAIT_SECONDS = 36_000;
const POSTPONE_TIMEOUT_MS = 3000;
/** Kept back from the invocation: if that timed out, every tenant's message in the batch would count as failed. */
const REPORT_MS = 1000;

/**
 * The handler for a standard queue of outbox events, which posts each to its tenant's endpoint, signed by Standard
 * Webhooks. The mapping needs `ReportBatchItemFailures`; the queue's redrive policy says when to give up.
 */
export function webhookDelivery(
  options: WebhookDeliveryOptions,
): (event: SQSEvent, context?: LambdaContext) => Promise<SQSBatchResponse> {
  const { endpointFor, timeoutMs = 15_000, observe = logFailures, tracer } = options;
  const { client = new SQSClient({ useQueueUrlAsEndpoint: false }) } = options;
  if (typeof endpointFor !== "function") {
    throw new IdempotencyError("invalid_options", "`webhookDelivery` needs an `endpointFor` function.");
  }
  checkNumber("timeoutMs", timeoutMs, 1);

  async function deliver({ body }: SQSRecord, withinMs: number): Promise<WebhookFailure | undefined> {
    const event = eventIn(body);
    if (!event) {
      const reason = "unreadable_event";
      notify(observe, { type: "webhook_failed", ageMs: 0, reason });
      return { reason };
    }
    const { id, type, tenant, time, traceparent, tracestate } = event;
    const span = startSpan(tracer, `deliver ${type}`, traceContext(traceparent, tracestate), {
      "cloudevents.event_id": id,
    });
    let endpoint: WebhookEndpoint | undefined;
    const failure = await span
      .run(() =>
        within(
          withinMs,
          async (signal) => {
            endpoint = await endpointFor(tenant ?? "");
            return endpoint ? postWebhook(endpoint, event, span.context, signal) : undefined;
          },
          true,
        ),
      )
      .catch((error): WebhookFailure => ({ reason: `endpoint: ${reasonOf(error)}` }));
    span.end(failure !== undefined);
    const about = { eventId: id, eventType: type, tenant, ageMs: Date.now() - Date.parse(time) };
    if (failure) notify(observe, { type: "webhook_failed", ...about, reason: failure.reason });
    else if (endpoint) notify(observe, { type: "webhook_delivered", ...about });
    return failure;
  }

  return async ({ Records }, context) => {
    const { remainingMs } = invocationOf(context);
    const atMost = (ms: number, spareMs: number): number =>
      Math.max(1, Math.ceil(Math.min(ms, remainingMs() - spareMs)));
    const QueueUrl = options.queueUrl || process.env.WEBHOOK_QUEUE_URL;
    if (!QueueUrl) throw new IdempotencyError("invalid_options", "Set WEBHOOK_QUEUE_URL, or pass `queueUrl`.");
    // All at once, so that one tenant's slow endpoint does not use up another's time.
    const failures = await Promise.all(
      Records.map(async (record) => {
        const failure = await deliver(record, atMost(timeoutMs, REPORT_MS));
        if (!failure) return [];
        const VisibilityTimeout = waitSeconds(Number(record.attributes.ApproximateReceiveCount) || 1, failure);
        const postpone = { QueueUrl, ReceiptHandle: record.receiptHandle, VisibilityTimeout };
        const abortSignal = AbortSignal.timeout(atMost(POSTPONE_TIMEOUT_MS, REPORT_MS / 4));
        await client
          .send(new ChangeMessageVisibilityCommand(postpone), { abortSignal })
          // The message still comes back, after the queue's own visibility timeout.
          .catch((error) => console.warn(`A failed webhook could not be put off: ${reasonOf(error)}.`));
        return [{ itemIdentifier: record.messageId }];
      }),
    );
    return { batchItemFailures: failures.flat() };
  };
}

/** From `sqsSink`, or from `eventBridgeSink` through a rule. */
function eventIn(body: string): OutboxEvent | undefined {
  try {
    const message = JSON.parse(body);
    const event = message.detail ?? message;
    return event.specversion === "1.0" && typeof event.id === "string" ? event : undefined;
  } catch {
    return undefined;
  }
}

/** Three times as long after each failure. The jitter spreads the messages that one outage failed together. */
function waitSeconds(receives: number, { retryAfterSeconds = 0 }: WebhookFailure): number {
  const backoff = Math.min(FIRST_WAIT_SECONDS * 3 ** (receives - 1), LONGEST_WAIT_SECONDS) * (1 - Math.random() / 5);
  return Math.ceil(Math.min(Math.max(backoff, retryAfterSeconds), LONGEST_WAIT_SECONDS));
}
