// A middleware such as @middy/event-normalizer decodes a record's base64 and parses its JSON in place, and leaves no
// mark. It parses only objects, arrays and strings: a number, `true` or `null` stays text.
import { hash } from "node:crypto";
import type { Untyped } from "../../base/checks.ts";
import type { TraceContext } from "../../base/trace.ts";
import { valuePayload } from "../../fingerprint/payload.ts";
import { type Message, messageIn } from "./envelope.ts";

/** What is known of the middleware that ran before a batch's handler. */
export interface Upstream {
  /** The `decoded` option. */
  decoded: boolean | undefined;
  isMiddy: boolean;
  /** Called when a batch reads as well either way. */
  onGuess(): void;
}

const JSON_SCALAR = /^(null|true|\d+([eE]\+?\d+)?)$/;

/** Whether the data of a batch's records is no longer the base64 that Lambda sent. */
export function isDecoded(data: unknown[], { decoded, isMiddy, onGuess }: Upstream): boolean {
  if (decoded !== undefined) return decoded;
  const present = data.filter((one) => one !== undefined && one !== null && one !== "");
  if (!present.every(isBase64)) return true;
  // "1234" and "ping" are base64 too, but of bytes that are no JSON.
  if (!isMiddy || !present.length || present.some(isEncodedJson)) return false;
  onGuess();
  return present.every((text) => JSON_SCALAR.test(text));
}

function isBase64(data: unknown): data is string {
  return typeof data === "string" && Buffer.from(data, "base64").toString("base64") === data;
}

function isEncodedJson(base64: string): boolean {
  try {
    JSON.parse(`${Buffer.from(base64, "base64")}`);
    return true;
  } catch {
    return false;
  }
}

/** An SQS body as it was sent. The JSON `"42"` is left as `42`, and only the message's digest tells the two apart. */
export function bodyAsSent(body: unknown, md5OfBody: string | undefined): unknown {
  if (typeof body !== "string" || !md5OfBody) return body;
  const quoted = JSON.stringify(body);
  return hash("md5", quoted) === md5OfBody ? quoted : body;
}

/** Like `messageIn`, for content that may have been parsed. It has the fingerprint that its text would have had. */
export function messageOf(content: Untyped, id: string | undefined, trace?: TraceContext): Message {
  if (typeof content === "string" || Buffer.isBuffer(content)) return messageIn(content, id, trace);
  if (content?.TopicArn && typeof content.Message === "object" && content.Type === "Notification") {
    return messageIn(JSON.stringify({ ...content, Message: JSON.stringify(content.Message) }), id, trace);
  }
  const mayBeEnvelope = content?.specversion || content?.["detail-type"] || content?.TopicArn;
  // Anything else may hold what JSON cannot, such as the sets and bigints of an unmarshalled item.
  return mayBeEnvelope
    ? messageIn(JSON.stringify(content), id, trace)
    : { id, trace, payload: () => valuePayload(content) };
}

/** Release 0.1 hashed what the middleware left as if it had been sent, and its records know a retry by that hash. */
export function asFormerlyHashed(message: Message, content: string | Buffer): Message {
  const { requestHash } = messageIn(content, undefined).payload();
  return { ...message, payload: () => ({ ...message.payload(), requestHash }) };
}
