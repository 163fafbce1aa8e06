import { inflateRawSync } from "node:zlib";
import { invalidOptions, type Untyped } from "../base/checks.ts";
import { LEFT_OUT, VERBATIM, WITHHELD } from "../format/stored-request.ts";

/** What services put round a message. Copying or logging the event does not count as needing these. */
const ENVELOPE = /^(receiptHandle|signature|unsubscribeUrl|(multiValue)?headers|identity|authoriz(er|ation))$/i;
/** Logging, tracing and CORS layers read these of every request, and no result rests on them. */
const INCIDENTAL =
  /^((extended|x-)?request-?id|x-correlation-id|user-?agent|origin|accept-encoding|content-length|trace(parent|state)|x-amzn-trace-id)$/i;

/** A record's `request`, read back. */
export class StoredRequest {
  readonly event: unknown;
  /** The name of something withheld that has been read. */
  missed: string | undefined;
  readonly #withheld: { holder: object; name: string }[] = [];
  readonly #leftOut: { holder: object; name: string }[] = [];

  constructor(packed: Uint8Array) {
    const [withheld, leftOut] = [this.#withheld, this.#leftOut];
    this.event = JSON.parse(`${inflateRawSync(packed)}`, function (this: object, name, value: Untyped) {
      if (value === LEFT_OUT) {
        if (!INCIDENTAL.test(name)) leftOut.push({ holder: this, name });
        return undefined;
      }
      if (VERBATIM.test(name)) return JSON.parse(value);
      if (typeof value === "string" && value.includes(WITHHELD)) withheld.push({ holder: this, name });
      return value === WITHHELD ? undefined : value;
    });
  }

  get isWhole(): boolean {
    return !this.#withheld.length;
  }

  /** From now on, reading what the request had and its record lacks throws: going on without it could give a wrong result. */
  guard(isHttp: boolean | undefined): void {
    for (const { holder, name } of [...this.#withheld, ...this.#leftOut]) {
      Object.defineProperty(holder, name, {
        configurable: true,
        enumerable: !isHttp && !ENVELOPE.test(name),
        set: (value) => Object.defineProperty(holder, name, { value, writable: true, enumerable: true }),
        get: () => {
          this.missed ??= name;
          this.assertNothingMissed();
        },
      });
    }
  }

  /** The handler may have caught the first error. */
  assertNothingMissed(): void {
    if (this.missed === undefined) return;
    throw invalidOptions(
      `${JSON.stringify(this.missed)} was not stored. Take the caller from \`once.tenant\`. If it is no credential, name it in \`resumable: { headers }\` or \`{ keep }\`.`,
    );
  }
}
