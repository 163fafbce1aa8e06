import type { KeyRecord } from "../format/record.ts";

export interface CacheOptions {
  /** Default: 1,000. */
  maxEntries?: number;
  /** Bounds the stored responses and their keys together. Default: 8 MiB. */
  maxBytes?: number;
}

/** Completed records never change, so a copy is as good as the table until it expires. Least recently used goes first. */
export class ReplayCache {
  readonly #records = new Map<string, KeyRecord>();
  readonly #maxEntries: number;
  readonly #maxBytes: number;
  #bytes = 0;

  constructor({ maxEntries = 1000, maxBytes = 8 << 20 }: CacheOptions) {
    this.#maxEntries = maxEntries;
    this.#maxBytes = maxBytes;
  }

  get(pk: string): KeyRecord | undefined {
    return this.#records.get(pk);
  }

  keep(completed: KeyRecord): void {
    // Only what a replay reads, and a copy: a slice of text or of a buffer keeps all that it was cut from.
    const { steps: _steps, ids: _ids, events: _events, response, ...rest } = completed;
    const record = structuredClone({
      ...rest,
      history: [],
      response: typeof response === "object" ? new Uint8Array(response) : response,
    });
    this.#drop(record.pk);
    if (bytesOf(record) > this.#maxBytes) return;
    this.#records.set(record.pk, record);
    this.#bytes += bytesOf(record);
    for (const oldest of this.#records.keys()) {
      if (this.#records.size <= this.#maxEntries && this.#bytes <= this.#maxBytes) break;
      this.#drop(oldest);
    }
  }

  #drop(pk: string): void {
    this.#bytes -= bytesOf(this.#records.get(pk));
    this.#records.delete(pk);
  }
}

function bytesOf(record: KeyRecord | undefined): number {
  const texts = record && [record.tenant, record.operation, record.resource, record.key, record.made];
  return Buffer.byteLength(record?.response ?? "") + Buffer.byteLength(texts?.join("") ?? "");
}
