import type { Request } from "express";
import { invalidOptions } from "../base/checks.ts";

/** API Gateway's limit. No body parser has applied its own yet. */
const MOST_BODY_BYTES = 10 * 1024 * 1024;

/** The bytes as sent, or what an earlier body parser made of them. A later parser still finds the stream unread. */
export async function bodyOf(req: Request): Promise<unknown> {
  // serverless-http and serverless-express put the bytes here, as `express.raw()` does.
  if (Buffer.isBuffer(req.body)) return req.body;
  if (wasRead(req)) return parsedBody(req);
  return hasBody(req) ? peek(req) : undefined;
}

/** `req.body` does not tell: Express 4's parsers set it to `{}` even when they skip the request. */
export function wasRead(req: Request): boolean {
  return req.readableDidRead || req.readableFlowing === true;
}

function hasBody({ headers }: Request): boolean {
  return Number(headers["content-length"]) > 0 || headers["transfer-encoding"] !== undefined;
}

/** An upload parser keeps files out of `req.body`, so two different uploads would pass for one. */
function parsedBody(req: Request): unknown {
  if (!hasBody(req)) return undefined;
  const isPlaceholder = req.body?.constructor?.name === "Object" && !Object.keys(req.body).length;
  if (req.is("multipart") || req.body === undefined || (isPlaceholder && !req.is(["json", "+json", "urlencoded"]))) {
    throw invalidOptions(
      "Earlier middleware read the body, and `req.body` does not hold all of it. Put `idempotency()` before that middleware.",
    );
  }
  return req.body;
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
