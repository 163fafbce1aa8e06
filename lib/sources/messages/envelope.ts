import { isUtf8 } from "node:buffer";
import type { Untyped } from "../../base/checks.ts";
import { sha256 } from "../../base/hash.ts";
import { type TraceContext, traceContext } from "../../base/trace.ts";
import type { Marks } from "../../engine/source.ts";
import { bytesPayload, jsonPayload, type Payload, valuePayload } from "../../fingerprint/payload.ts";

/** What a producer sent, without the envelopes that services put round it, which are new each time it is sent. */
export interface Message {
  /** The event's own id, or else that of the innermost envelope. */
  id: string | undefined;
  payload(): Payload;
  /** What kind of event it is, where an envelope says. A `schema` or `fingerprint` sees only the data. */
  marks?: Marks;
  tenant?: string;
  trace?: TraceContext;
}

/** `id` and `trace` are those of the record that carries the content. */
export function messageIn(content: string | Buffer, id: string | undefined, trace?: TraceContext): Message {
  let value: Untyped;
  try {
    value = JSON.parse(`${content}`);
  } catch {
    return { id, trace, payload: () => bytesPayload(content, content) };
  }
  const inner = cloudEvent(value) ?? busMessage(value) ?? snsMessage(value);
  const lost = typeof content !== "string" && !isUtf8(content) && content.filter((byte) => byte > 127);
  return inner
    ? { ...inner, id: inner.id ?? id, trace: inner.trace ?? trace }
    : { id, trace, payload: () => Object.assign(jsonPayload(`${content}`), { lost }) };
}

const NAMES_THE_WORK = /(type|kind|\baction|command|operation|event(_?name)?|tenant(_?id)?)$/i;
const NEW_ON_EACH_SEND = /trace|baggage|time|attempt|nonce|(correlation|request|span).?id|(sent|ed)_?at$|^_/i;

/** Of an SQS or SNS message. A producer's retry can have other attributes, so only some are sure to mean other work. */
export function attributeMarks(attributes: Untyped): Marks {
  const marks: Marks = {};
  for (const name in attributes) {
    if (NEW_ON_EACH_SEND.test(name)) continue;
    const { stringValue, binaryValue, Value } = attributes[name] ?? {};
    marks[`resource .${name}${NAMES_THE_WORK.test(name) ? "" : "?"}`] = stringValue ?? binaryValue ?? Value;
  }
  return marks;
}

/** `undefined` unless it is an EventBridge event. */
export function busMessage(event: Untyped): Message | undefined {
  const { id, source, detail, "detail-type": type } = event ?? {};
  if (typeof type !== "string" || detail === undefined) return undefined;
  const marks = { "resource type": type, "resource source": source };
  return cloudEvent(detail) ?? { id, marks, payload: () => ({ ...valuePayload({ type, detail }), input: detail }) };
}

/** `undefined` unless it is an SNS notification. */
export function snsMessage(notification: Untyped): Message | undefined {
  const { TopicArn, Subject, Message: text, MessageId, MessageAttributes: attributes } = notification ?? {};
  if (!TopicArn || typeof text !== "string") return undefined;
  const trace = traceContext(attributes?.traceparent?.Value, attributes?.tracestate?.Value);
  const marks = { "resource topic": TopicArn, "resource subject?": Subject, ...attributeMarks(attributes) };
  // An event's own envelope says what it is, whichever topic brings it.
  return { marks, ...messageIn(text, MessageId, trace) };
}

function cloudEvent(event: Untyped): Message | undefined {
  const { specversion, id, source, type, subject, data, data_base64, tenant } = event ?? {};
  if (!specversion || !id || typeof id !== "string" || typeof source !== "string") return undefined;
  return {
    // An id is unique only within its source. The outbox's own are unique everywhere, and operators look them up.
    id: source.startsWith("/operations/") && event.idempotencykey ? id : keyOf(source, id),
    // Another producer may send an event again with a new time or trace.
    payload: () => ({ ...valuePayload({ type, subject, data, data_base64 }), input: event }),
    marks: { "resource type": type },
    tenant: typeof tenant === "string" ? tenant : undefined,
    trace: traceContext(event.traceparent, event.tracestate),
  };
}

/** A source is a URI, and so holds no space. A key has at most 255 characters. */
function keyOf(source: string, id: string): string {
  const key = `${source} ${id}`;
  return key.length > 255 ? sha256(key) : key;
}
