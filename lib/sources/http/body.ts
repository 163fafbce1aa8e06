import { parse as parseForm } from "node:querystring";
import { IdempotencyError } from "../../base/errors.ts";
import {
  bytesPayload,
  type Envelope,
  jsonPayload,
  type Payload,
  parsedPayload,
  valuePayload,
} from "../../fingerprint/payload.ts";
import { fieldsOutsideAscii, type HttpEvent, headerValues } from "./event.ts";

const JSON_TYPE = /^\s*[\w.-]+\/([^;]+\+)?json\s*(;|$)/i;
const FORM_TYPE = /^\s*application\/x-www-form-urlencoded/i;
const MULTIPART_BOUNDARY = /^multipart\/.*?;\s*boundary="?([^";]+)/i;
const COMPRESSION = /gzip|deflate|br|zstd/i;
const TEXT_TYPE = /^\s*text\//i;

export function payloadOf(event: HttpEvent, envelope: Envelope): Payload {
  const { body } = event;
  if (body === undefined || body === null || body === "") return valuePayload(undefined, envelope);
  if (typeof body !== "string") return parsedPayload(body, envelope);

  const content = event.isBase64Encoded ? Buffer.from(body, "base64") : body;
  const isCompressed =
    event.isBase64Encoded && headerValues(event, "content-encoding").some((coding) => COMPRESSION.test(coding));
  const [type] = isCompressed ? ["application/octet-stream"] : headerValues(event, "content-type");
  if (!type || JSON_TYPE.test(type)) {
    try {
      return jsonPayload(textOf(content), envelope);
    } catch (error) {
      // A body that claims no type is JSON if it can be.
      if (type || /nested/.test(`${error}`)) throw error;
    }
  }
  let input: unknown;
  if (FORM_TYPE.test(`${type}`)) input = { ...parseForm(`${content}`, "&", "=", { maxKeys: 0 }) };
  else input = TEXT_TYPE.test(`${type}`) ? `${content}` : Buffer.from(content);
  const isLossy = !Buffer.isBuffer(input) && JSON.stringify(input).includes("\ufffd");
  return {
    ...bytesPayload(withoutBoundary(content, `${type}`), input, envelope),
    lost: isLossy && fieldsOutsideAscii(Buffer.from(content).toString("latin1")),
    hint: " The body was not read as JSON: check its Content-Type.",
  };
}

/** A client draws a new multipart boundary each time it sends the same form. Lengths keep the parts apart instead. */
function withoutBoundary(content: string | Buffer, type: string): string | Buffer {
  const boundary = MULTIPART_BOUNDARY.exec(type)?.[1];
  if (!boundary) return content;
  const parts = Buffer.from(content).toString("latin1").split(`--${boundary}`);
  return Buffer.from(`${parts.map((part) => part.length)}:${parts.join("")}`, "latin1");
}

function textOf(content: string | Buffer): string {
  // The decoder drops a byte order mark by itself.
  if (typeof content === "string") return content.replace(/^\ufeff/, "");
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(content);
  } catch {
    throw new IdempotencyError("invalid_json", "The body is not UTF-8.");
  }
}
