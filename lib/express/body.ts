import type { Request } from "express";
import { invalidOptions } from "../base/checks.ts";

/** API Gateway's limit. No body parser has applied its own yet. */
const MOST_BODY_BYTES = 10 * 1024 * 1024;
/** An object with a member takes at least 6 bytes. */
const EMPTY_JSON_BYTES = 5;

/** The bytes as sent, or what an earlier body parser made of them. A later parser still finds the stream unread. */
export async function bodyOf(req: Request): Promise<unknown> {
  // serverless-http and serverless-express put the bytes here, as `express.raw()` does.
  if (Buffer.isBuffer(req.body)) return req.body;
  if (wasRead(req)) return parsedBody(req);
  if (hasBody(req)) return peek(req);
  // An adapter may give no length, and middleware may then take the body from Lambda's event.
  return isEmpty(req.body) ? undefined : req.body;
}

/** `req.body` does not tell: Express 4's parsers set it to `{}` even when they skip the request. */
export function wasRead(req: Request): boolean {
  return req.readableDidRead || req.readableFlowing === true;
}

function hasBody({ headers }: Request): boolean {
  return Number(headers["content-length"]) > 0 || headers["transfer-encoding"] !== undefined;
}

/** What `req.body` lacks would pass for the same in every request. An upload parser keeps files out of it. */
function parsedBody(req: Request): unknown {
  if (!hasBody(req)) return isEmpty(req.body) ? undefined : req.body;
  // The length of a compressed body says nothing of its members.
  const mayBeEmpty = "content-encoding" in req.headers || Number(req.headers["content-length"]) <= EMPTY_JSON_BYTES;
  const mayBeEmptyJson = req.is(["json", "+json"]) && mayBeEmpty;
  if (req.is("multipart") || req.body === undefined || (isEmpty(req.body) && !mayBeEmptyJson)) {
    throw invalidOptions(
      "Earlier middleware read the body, and `req.body` does not hold all of it. Put `idempotency()` before that middleware.",
    );
  }
  return req.body;
}

function isEmpty(body: unknown): boolean {
  return body === undefined || (body?.constructor?.name === "Object" && !Object.keys(body).length);
}

function peek(req: Request): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    const stop = (): unknown => req.off("readable", read).off("close", abort);

    function abort(): void {
      stop();
      reject(clientError(400, "The client left before it had sent the body."));
    }

    function read(): void {
      bytes += req.readableLength;
      if (Math.max(bytes, Number(req.headers["content-length"] ?? 0)) > MOST_BODY_BYTES) {
        stop();
        req.resume();
        reject(clientError(413, "The body is over 10 MB."));
        return;
      }
      // Reading an empty stream that is complete would end it.
      if (req.readableLength) chunks.push(req.read());
      if (!req.complete) return void req.read(0);
      stop();
      const body = Buffer.concat(chunks);
      // In the same tick as the last read, before the stream can emit `end`.
      if (body.length) req.unshift(body);
      resolve(body);
    }

    if (req.destroyed) return abort();
    req.on("close", abort);
    if (!req.complete) req.on("readable", read);
    read();
  });
}

/** Express's error handlers take the status from the error. */
function clientError(status: number, message: string): Error {
  return Object.assign(new Error(message), { status, statusCode: status, expose: true });
}
