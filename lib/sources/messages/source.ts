import type { SQSRecord } from "aws-lambda";
import type { Untyped } from "../../base/checks.ts";
import type { Settings } from "../../engine/options.ts";
import { returnOrThrow } from "../../engine/outcome.ts";
import type { Source, Verdict } from "../../engine/source.ts";
import { type Payload, valuePayload } from "../../fingerprint/payload.ts";
import { busMessage, type Message, messageIn, snsMessage } from "./envelope.ts";

/** Any event that is not HTTP. */
export function eventSource(event: Untyped, settings: Settings): Source {
  const source = event?.Records?.[0]?.eventSource === "aws:sqs" ? queueSource(event) : singleSource(event, settings);
  source.respond = (outcome) => {
    // The replay of a failed key already has the name of the error that it stands for.
    if (outcome.kind === "refused" && settings.errorNames === "code" && outcome.refusal.code !== "request_failed") {
      Object.assign(outcome.refusal, { name: outcome.refusal.code });
    }
    return returnOrThrow(outcome);
  };
  return source;
}

function singleSource(event: Untyped, { key, fingerprint }: Settings): Source {
  const whole = (): Payload => valuePayload(event);
  // Lambda gives a function one SNS notification at a time.
  const { Sns, eventName } = (event?.Records?.length === 1 && event.Records[0]) || {};
  // A middleware may have parsed its message.
  const isParsed = typeof Sns?.Message === "object";
  const message = busMessage(event) ?? snsMessage(isParsed ? { ...Sns, Message: JSON.stringify(Sns.Message) } : Sns);
  if (message) {
    const source = { ...messageSource(event, message), isAsync: true };
    if (!isParsed || !key) return source;
    // Under `key`, the first release took the whole event for the payload: its records and options still count.
    const payload = fingerprint ? whole : () => ({ ...message.payload(), requestHash: whole().requestHash });
    return { ...source, payload, former: { payload: whole, tenant: "" } };
  }
  // A stream's batch that failed at its first record comes again unchanged, and must not meet its own report.
  const { kinesis, dynamodb } = event?.Records?.[0] ?? {};
  const first = kinesis?.sequenceNumber ?? dynamodb?.SequenceNumber;
  const classify = (result: Untyped): Verdict =>
    reportVerdict(first && result?.batchItemFailures?.some((failure: Untyped) => failure?.itemIdentifier === first));
  // One function often serves several of Cognito's triggers, or of a bucket's events.
  const marks = { "resource type": event?.triggerSource ?? eventName };
  return { ...messageSource(event, { id: undefined, marks, payload: whole }), classify };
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
  const classify = (result: Untyped): Verdict => reportVerdict(result?.batchItemFailures?.length === Records.length);
  return { ...messageSource(event, { id: undefined, payload }), classify, transportId: Records[0]?.messageId };
}

function reportVerdict(hasFailed: boolean): Verdict {
  return hasFailed ? { kind: "failure", label: "batchItemFailures" } : { kind: "success" };
}

export function messageSource(event: unknown, { id, payload, tenant = "", trace, marks }: Message): Source {
  return {
    event,
    payload,
    key: () => id,
    keyHint: "For this kind of event, pass the `key` option. For a batch of records, use `idempotentBatch`.",
    marks,
    tenant,
    trace,
    respond: returnOrThrow,
  };
}
