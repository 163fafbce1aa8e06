import type { ServerResponse } from "node:http";
import type { Readable } from "node:stream";
import { headerPairs, type RouteResponse } from "../adapters/route/response.ts";
import type { Untyped } from "../base/checks.ts";

const HELD_METHODS = ["writeHead", "flushHeaders", "write", "end", "destroy", "emit"] as const;
const HELD_FLAGS = ["headersSent", "writableEnded"] as const;

type Methods = Record<(typeof HELD_METHODS)[number], (...args: Untyped[]) => unknown>;

/** Keeps back what a handler sends, since no client may see a response before its commit. */
export class HeldResponse {
  /** Rejects if the handler fails before it has ended the response. */
  readonly ended: Promise<RouteResponse>;
  readonly #res: ServerResponse;
  /** With what outer middleware, such as compression, has put round them. */
  readonly #real: Methods;
  readonly #chunks: Buffer[] = [];
  /** The streams that are piped into the response. */
  readonly #sources = new Set<Readable>();
  readonly #afterRelease: (() => void)[] = [];
  #head: Omit<RouteResponse, "body"> | undefined;
  #hasEnded = false;
  #isHeld = true;
  #resolve: (response: RouteResponse) => void = () => {};
  #reject: (error: unknown) => void = () => {};

  constructor(res: ServerResponse) {
    this.#res = res;
    this.#real = Object.fromEntries(HELD_METHODS.map((name) => [name, res[name]])) as Methods;
    this.ended = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    const held = this.#heldMethods();
    for (const name of HELD_METHODS) {
      (res as Methods)[name] = (...args) => (this.#isHeld ? held : this.#real)[name].apply(res, args);
    }
    Object.defineProperties(res, {
      headersSent: { configurable: true, get: () => this.hasBegun },
      writableEnded: { configurable: true, get: () => this.#hasEnded },
    });
  }

  get hasBegun(): boolean {
    return this.#head !== undefined;
  }

  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  fail(error: unknown): void {
    this.#reject(error);
  }

  afterRelease(task: () => void): void {
    this.#afterRelease.push(task);
  }

  /** From here on the response is Express's own again. `answer` runs first, then whatever had to wait. */
  release(answer: () => void): void {
    this.#isHeld = false;
    for (const name of HELD_FLAGS) Reflect.deleteProperty(this.#res, name);
    try {
      answer();
    } finally {
      for (const task of this.#afterRelease) task();
    }
  }

  /** Takes off what inner middleware has put round the methods, whose work is done or void. */
  unwrap(): void {
    Object.assign(this.#res, this.#real);
  }

  /** A handler that has begun its response can answer an error only by ending it, which would pass for a success. */
  #hiddenFailure(lastChunk: unknown): Error | undefined {
    if (this.#hasEnded) return undefined;
    const { statusCode } = this.#res;
    if (this.#head && statusCode !== this.#head.status && statusCode >= 400) {
      return new Error(`The handler set status ${statusCode} after its response had begun.`);
    }
    const hasAnotherAnswer = !this.hasBegun && (statusCode >= 400 || Boolean(lastChunk));
    const unfinished = [...this.#sources].find((source) => source.readableEnded === false);
    if (!unfinished || hasAnotherAnswer) return undefined;
    return unfinished.errored ?? new Error("The response was ended before the stream that was piped into it.");
  }

  #heldMethods(): Methods {
    const res = this.#res;
    const keep = (chunk: Untyped, encoding: unknown): void => {
      // As Node does. Inner middleware, such as a session, sets its headers in this call.
      if (!this.hasBegun) res.writeHead(res.statusCode);
      if (!chunk || typeof chunk === "function" || this.#hasEnded) return;
      this.#chunks.push(Buffer.from(chunk, typeof encoding === "string" ? (encoding as BufferEncoding) : undefined));
    };
    const callbackIn = (args: Untyped[]): (() => void) => args.find((arg) => typeof arg === "function") ?? (() => {});
    return {
      writeHead: (status: number, ...rest) => {
        if (this.hasBegun) return res;
        // Node would throw only after the commit, and again for every replay.
        if (!(status >= 200 && status <= 599)) throw new RangeError(`Invalid status code: ${status}`);
        res.statusCode = status;
        if (typeof rest[0] === "string") res.statusMessage = rest[0];
        setHeaders(res, listed(rest.findLast((arg) => typeof arg === "object") ?? {}));
        this.#head = { status, headers: headerPairs(res.getHeaders()) };
        return res;
      },
      flushHeaders: () => keep(undefined, undefined),
      write: (...args) => {
        keep(args[0], args[1]);
        process.nextTick(callbackIn(args));
        return true;
      },
      end: (...args) => {
        const failure = this.#hiddenFailure(args[0]);
        if (failure) {
          this.fail(failure);
          return res;
        }
        keep(args[0], args[1]);
        this.#hasEnded = true;
        res.once("finish", callbackIn(args));
        this.#resolve({ ...(this.#head as RouteResponse), body: Buffer.concat(this.#chunks) });
        return res;
      },
      // `pipeline` does this when its source fails.
      destroy: (error) => {
        this.fail(error ?? new Error("The response was destroyed."));
        this.afterRelease(() => res.destroy(error));
        return res;
      },
      // A stream stops when its client leaves, and the response that the retry needs would never be complete.
      emit: (name, ...args) => {
        if (name === "pipe") this.#sources.add(args[0]);
        if (name === "unpipe" && !args[0].errored) this.#sources.delete(args[0]);
        if (name !== "close") return this.#real.emit.call(res, name, ...args);
        this.afterRelease(() => res.emit(name));
        return true;
      },
    };
  }
}

/** Gives each name that `headers` lists exactly those values. */
export function setHeaders(res: ServerResponse, headers: [string, Untyped][]): void {
  for (const [name] of headers) if (res.hasHeader(name)) res.removeHeader(name);
  for (const [name, value] of headers) {
    // Lambda's adapters find cookies only in a list.
    const isList = res.hasHeader(name) || /^set-cookie$/i.test(name);
    res.setHeader(name, isList ? [res.getHeader(name) ?? [], value].flat() : value);
  }
}

/** `writeHead` takes an object, a list of pairs, or a list of names and values in turn. */
function listed(headers: object): [string, Untyped][] {
  if (!Array.isArray(headers)) return Object.entries(headers);
  return Array.isArray(headers[0]) ? headers : headers.flatMap((name, at) => (at % 2 ? [] : [[name, headers[at + 1]]]));
}
