// A middleware such as @middy/event-normalizer decodes a record's base64 and parses its JSON in place, and leaves no
// mark. It parses only objects, arrays and strings: a number, `true` or `null` stays text.
import { isUtf8 } from "node:buffer";
import { hash } from "node:crypto";
import { invalidOptions, type Untyped } from "../../base/checks.ts";
import type { TraceContext } from "../../base/trace.ts";
import { valuePayload } from "../../fingerprint/payload.ts";
import { type Message, messageIn } from "./envelope.ts";
import { changesInNotification } from "./s3.ts";
import { untraced } from "./tracing.ts";

/** What is known of the middleware that ran before a batch's handler. */
export interface Upstream {
  /** The `decoded` option. */
  decoded: boolean | undefined;
  isMiddy: boolean;
}

/** Whether the data of a batch's records is no longer the base64 that Lambda sent. Throws where it may be either. */
export function isDecoded(data: unknown[], { decoded, isMiddy }: Upstream): boolean {
  if (decoded !== undefined) return decoded;
  const present = data.filter((one) => one !== undefined && one !== null && one !== "");
  if (!present.every(isBase64)) return true;
  if (!present.length || present.some(isEncodedObject)) return false;
  // A function between Middy and the batch hides Middy, so data that encodes no text is in doubt there too.
  if (!isMiddy && present.some((one) => isUtf8(Buffer.from(one, "base64")))) return false;
  // Text such as "ping" or "1234" is base64 too.
  throw invalidOptions(
    "This batch's data may be base64, or text that a middleware has decoded, so no record was run. " +
      "Pass `decoded: true` after @middy/event-normalizer, and `decoded: false` without it.",
  );
}

function isBase64(data: unknown): data is string {
  return typeof data === "string" && Buffer.from(data, "base64").toString("base64") === data;
}

function isEncodedObject(base64: string): boolean {
  try {
    return typeof JSON.parse(`${Buffer.from(base64, "base64")}`) === "object";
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
  const mayBeEnvelope =
    content?.specversion || content?.["detail-type"] || content?.TopicArn || changesInNotification(content);
  // Anything else may hold what JSON cannot, such as the sets and bigints of an unmarshalled item.
  return mayBeEnvelope
    ? messageIn(JSON.stringify(content), id, trace)
    : { id, trace, marks: [], payload: () => untraced(valuePayload(content)) };
}
