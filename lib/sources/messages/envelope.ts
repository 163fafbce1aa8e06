import type { Untyped } from "../../base/checks.ts";
import { sha256 } from "../../base/hash.ts";
import { type TraceContext, traceContext } from "../../base/trace.ts";
import { bytesPayload, jsonPayload, type Payload, valuePayload } from "../../fingerprint/payload.ts";

/** What a producer sent, without the envelopes that services put round it, which are new each time it is sent. */
export interface Message {
  /** The event's own id, or else that of the innermost envelope. */
  id: string | undefined;
  payload(): Payload;
  /** What kind of event it is, where an envelope says. */
  type?: string;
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
  return inner
    ? { ...inner, id: inner.id ?? id, trace: inner.trace ?? trace }
    : { id, trace, payload: () => jsonPayload(`${content}`) };
}

/** `undefined` unless it is an EventBridge event. */
export function busMessage(event: Untyped): Message | undefined {
  const { id, detail, "detail-type": type } = event ?? {};
  if (typeof type !== "string" || detail === undefined) return undefined;
  return cloudEvent(detail) ?? { id, type, payload: () => ({ ...valuePayload({ type, detail }), input: detail }) };
}

/** `undefined` unless it is an SNS notification. */
export function snsMessage(notification: Untyped): Message | undefined {
  const { TopicArn, Message: text, MessageId, MessageAttributes: attributes } = notification ?? {};
  if (!TopicArn || typeof text !== "string") return undefined;
  return messageIn(text, MessageId, traceContext(attributes?.traceparent?.Value, attributes?.tracestate?.Value));
}

function cloudEvent(event: Untyped): Message | undefined {
  const { specversion, id, source, type, subject, data, data_base64, tenant } = event ?? {};
  if (!specversion || !id || typeof id !== "string" || typeof source !== "string") return undefined;
  return {
    // An id is unique only within its source. The outbox's own are unique everywhere, and operators look them up.
    id: source.startsWith("/operations/") && event.idempotencykey ? id : keyOf(source, id),
    // Another producer may send an event again with a new time or trace.
    payload: () => ({ ...valuePayload({ type, subject, data, data_base64 }), input: event }),
    type,
    tenant: typeof tenant === "string" ? tenant : undefined,
    trace: traceContext(event.traceparent, event.tracestate),
  };
}

/** A source is a URI, and so holds no space. A key has at most 255 characters. */
function keyOf(source: string, id: string): string {
  const key = `${source} ${id}`;
  return key.length > 255 ? sha256(key) : key;
}
