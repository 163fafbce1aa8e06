import { isUtf8 } from "node:buffer";
import { hash } from "node:crypto";
import { sha256 } from "../../base/hash.ts";
import { SEND_ATTRIBUTE, stampFor } from "../../base/stamp.ts";
import { type TraceContext, traceContext } from "../../base/trace.ts";
import type { Mark } from "../../engine/source.ts";
import { lazily, parseExactly, roundedNumbersIn } from "../../fingerprint/exact-input.ts";
import { bytesPayload, jsonPayload, type Payload, valuePayload } from "../../fingerprint/payload.ts";
import { changesInNotification, idOfBusEvent } from "./s3.ts";
import { isTracingAttribute, untraced, withoutTracing } from "./tracing.ts";

/** What a producer sent, without the envelopes that services put round it, which are new each time it is sent. */
export interface Message {
  /** The event's own id, or else that of the innermost envelope. */
  id: string | undefined;
  /** The envelope's id, where release 0.1 took that for the key. */
  earlierId?: string | undefined;
  payload(): Payload;
  /** What kind of event it is, where an envelope says. A `schema` or `fingerprint` sees only the data. */
  marks: Mark[];
  tenant?: string | undefined;
  trace?: TraceContext | undefined;
}

/** SQS's form of an attribute, or SNS's. */
type Attributes = Record<string, { stringValue?: string; binaryValue?: string; Value?: string } | undefined>;
type Members = Record<string, unknown>;

/** Begins the name of an attribute's mark. */
const ATTRIBUTE = "resource .";
const ADVICE = "If an attribute may differ on a retry, name it in `ignoreAttributes`.";

/** `id` and `trace` are those of the record that carries the content. */
export function messageIn(content: string | Buffer, id: string | undefined, trace?: TraceContext): Message {
  const text = `${content}`;
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    return { id, trace, marks: [], payload: () => bytesPayload(content, content) };
  }
  const event = cloudEvent(value) ?? busMessage(value);
  const inner = event ? withExactNumbers(event, text) : snsMessage(value);
  if (inner) return { ...inner, id: inner.id ?? id, trace: inner.trace ?? trace };

  const lost = typeof content !== "string" && !isUtf8(content) && content.filter((byte) => byte > 127);
  const payload = (): Payload => untraced({ ...jsonPayload(text), lost });
  const fromS3 = changesInNotification(value);
  if (!fromS3) return { id, trace, marks: [], payload };
  const wholeFingerprint = (): string => valuePayload(fromS3.change).requestHash;
  return { id: fromS3.id, earlierId: id, trace, marks: [], payload: () => ({ ...payload(), wholeFingerprint }) };
}

export function kindMark(name: string, value: unknown): Mark {
  return { name: `resource ${name}`, fact: name, option: "resource", value };
}

/** Where a message came from. One event can come from a queue and from its dead-letter queue, and `resource` says so. */
export function originMark(name: string, value: unknown): Mark {
  return { ...kindMark(name, value), yieldsToOption: true };
}

/** Of an SQS or SNS message. Any attribute may say what the work is, so all but a tracer's must match. */
export function attributeMarks(attributes: Attributes | null | undefined): Mark[] {
  const names = Object.keys(attributes ?? {}).filter((name) => !isTracingAttribute(name));
  const marks = names.sort().map((name): Mark => {
    const { stringValue, binaryValue, Value } = attributes?.[name] ?? {};
    const fact = `value of the attribute ${JSON.stringify(name)}`;
    return {
      name: ATTRIBUTE + name,
      fact,
      option: "resource",
      advice: ADVICE,
      value: stringValue ?? binaryValue ?? Value,
    };
  });
  return [
    ...marks,
    { name: "attributes", fact: "set of attributes", option: "resource", advice: ADVICE, value: names },
  ];
}

/** Applies the `ignoreAttributes` option. */
export function withoutAttributes(marks: Mark[], ignored: readonly string[] = []): Mark[] {
  const isKept = (name: string): boolean => !ignored.includes(name);
  return marks.flatMap((mark) => {
    if (mark.name === "attributes") return { ...mark, value: (mark.value as string[]).filter(isKept).join() };
    if (!mark.name.startsWith(ATTRIBUTE)) return mark;
    return isKept(mark.name.slice(ATTRIBUTE.length)) ? mark : [];
  });
}

/** What every copy of a captured send has in common. The service gives each copy an id of its own. */
export function stampOn(attributes: Attributes | null | undefined, md5OfBody: () => string): string | undefined {
  const { stringValue, Value } = attributes?.[SEND_ATTRIBUTE] ?? {};
  const id = /^[\da-f-]{36}(?=\.)/.exec(stringValue ?? Value ?? "")?.[0];
  return id && stampFor(id, md5OfBody());
}

/** `undefined` unless it is an EventBridge event. */
export function busMessage(event: unknown): Message | undefined {
  const { id, source, account, resources, detail, "detail-type": type } = (event ?? {}) as Members;
  if (typeof type !== "string" || detail === undefined) return undefined;
  const inner = cloudEvent(detail);
  if (inner) return inner;

  function payload(): Payload {
    const own = withoutTracing(detail);
    const whole = valuePayload({ type, detail });
    const wholeFingerprint = (): string => (own === detail ? whole : valuePayload({ type, detail: own })).requestHash;
    return { ...untraced(whole), input: detail, wholeFingerprint };
  }
  const objectId = idOfBusEvent(source, type, detail);
  const ids = objectId ? { id: objectId, earlierId: id as string } : { id: id as string | undefined };
  const marks = [
    kindMark("type", type),
    kindMark("source", source),
    { ...kindMark("resources", resources), fact: "list of resources" },
    originMark("account", account),
  ];
  return { ...ids, marks, payload };
}

/** `undefined` unless it is an SNS notification. */
export function snsMessage(notification: unknown): Message | undefined {
  const { TopicArn, Subject, Message: text, MessageId, MessageAttributes } = (notification ?? {}) as Members;
  if (!TopicArn || typeof text !== "string") return undefined;
  const attributes = MessageAttributes as Attributes | undefined;
  const trace = traceContext(attributes?.traceparent?.Value, attributes?.tracestate?.Value);
  const id = stampOn(attributes, () => hash("md5", text)) ?? (MessageId as string | undefined);
  const message = messageIn(text, id, trace);
  const marks = [originMark("topic", TopicArn), kindMark("subject", Subject ?? ""), ...attributeMarks(attributes)];
  return { ...message, marks: [...marks, ...message.marks] };
}

function cloudEvent(event: unknown): Message | undefined {
  const members = (event ?? {}) as Members;
  const { specversion, id, source, type, subject, data, data_base64, tenant } = members;
  if (!specversion || !id || typeof id !== "string" || typeof source !== "string") return undefined;
  return {
    // An id is unique only within its source. The outbox's own are unique everywhere, and operators look them up.
    id: source.startsWith("/operations/") && members.idempotencykey ? id : keyOf(source, id),
    // Another producer may send an event again with a new time or trace.
    payload: () => ({ ...untraced(valuePayload({ type, subject, data, data_base64 })), input: event }),
    marks: [kindMark("type", type)],
    tenant: typeof tenant === "string" ? tenant : undefined,
    trace: traceContext(members.traceparent, members.tracestate),
  };
}

/** A source is a URI, and so holds no space. A key has at most 255 characters. */
function keyOf(source: string, id: string): string {
  const key = `${source} ${id}`;
  return key.length > 255 ? sha256(key) : key;
}

/** For an event that was parsed from `text`, which may hold numbers that parsing has rounded. */
function withExactNumbers(message: Message, text: string): Message {
  const rounded = roundedNumbersIn(text);
  if (!rounded.length) return message;
  const exactInput = lazily(() => {
    const event = parseExactly(text, Infinity) as Members;
    return cloudEvent(event) ? event : event.detail;
  });
  return { ...message, payload: () => ({ ...message.payload(), exactInput, lost: rounded.sort() }) };
}
