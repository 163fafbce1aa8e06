import type { SQSRecord } from "aws-lambda";
import type { Untyped } from "../../base/checks.ts";
import { returnOrThrow } from "../../engine/outcome.ts";
import type { Source, Verdict } from "../../engine/source.ts";
import { type Payload, valuePayload } from "../../fingerprint/payload.ts";
import { busMessage, type Message, messageIn, snsMessage } from "./envelope.ts";

/** Any event that is not HTTP. */
export function eventSource(event: Untyped): Source {
  if (event?.Records?.[0]?.eventSource === "aws:sqs") return queueSource(event);
  // Lambda gives a function one SNS notification at a time.
  const notification = event?.Records?.length === 1 ? event.Records[0]?.Sns : undefined;
  const message = busMessage(event) ?? snsMessage(notification);
  return messageSource(event, message ?? { id: undefined, payload: () => valuePayload(event) });
}

/** A whole SQS event under the handler's own `key`. */
function queueSource(event: { Records: SQSRecord[] }): Source {
  const { Records } = event;

  /** Only what was sent counts: each delivery has another receipt handle and receive count, and may have another order. */
  function payload(): Payload {
    const sent = Records.map(({ body, messageId, messageAttributes }) => {
      // A middleware may have parsed the body.
      const message = messageIn(typeof body === "string" ? body : JSON.stringify(body), messageId);
      // The key names a lone message. Among several, a replay must not acknowledge a newcomer with the same body.
      const id = Records.length > 1 ? message.id : undefined;
      const content = message.payload().wholeFingerprint();
      return valuePayload({ id, tenant: message.tenant, content, messageAttributes }).requestHash;
    });
    return { ...valuePayload(sent.sort()), input: event };
  }

  /** Were it stored, a report that every message failed would be replayed to each redelivery. */
  function classify(result: Untyped): Verdict {
    const hasFailed = result?.batchItemFailures?.length === Records.length;
    return hasFailed ? { kind: "retryable", label: "batchItemFailures" } : { kind: "success" };
  }

  return { ...messageSource(event, { id: undefined, payload }), classify };
}

export function messageSource(event: unknown, { id, payload, tenant = "", trace }: Message): Source {
  return {
    event,
    payload,
    key: () => id,
    keyHint: "For this kind of event, pass the `key` option. For a queue or a stream, use `idempotentBatch`.",
    tenant,
    trace,
    respond: returnOrThrow,
  };
}
