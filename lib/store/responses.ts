import { deserialize, serialize } from "node:v8";
import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { TransactWriteItem } from "@aws-sdk/client-dynamodb";
import type { KeyRecord } from "../format/record.ts";
import type { KeyTable, Unavailable } from "./key-table.ts";
import type { Layout } from "./layout.ts";
import { formOf } from "./result-types.ts";

/** Below this a response stays readable in the console, and deflating it would save little. */
const DEFLATE_FROM_BYTES = 4096;
/** With the record's steps, this stays under the 400 KB of an item. */
const INLINE_BYTES = 256_000;
const PART_BYTES = 400_000;
const PART_OVERHEAD_BYTES = 500;
/** TTL deletes in no order, so parts outlive their record. */
const PART_GRACE_SECONDS = 3600;

export interface PackedResponse {
  attributes: Pick<KeyRecord, "response" | "responseParts">;
  parts: TransactWriteItem[];
}

/** `undefined` for a result that cannot be given back. The wrapping object lets a result be `undefined` itself. */
export function responseJson(result: unknown, keepsTypes = false): string | undefined {
  try {
    const form = keepsTypes ? formOf(result) : "json";
    if (form === "neither") return undefined;
    return JSON.stringify(form === "json" ? { result } : { v8: serialize(result).toString("base64") });
  } catch {
    return undefined;
  }
}

export function resultIn(json: string): unknown {
  const { result, v8 } = JSON.parse(json);
  return v8 === undefined ? result : deserialize(Buffer.from(v8, "base64"));
}

/** `undefined` when the transaction has no room. The request commits all the same, since a second run would be worse. */
export function packResponse(
  json: string,
  record: KeyRecord,
  expiresAt: number,
  layout: Layout,
  room: { actions: number; bytes: number },
): PackedResponse | undefined {
  if (Buffer.byteLength(json) < DEFLATE_FROM_BYTES) return { attributes: { response: json }, parts: [] };
  const deflated = deflateRawSync(json);
  const count = deflated.length > INLINE_BYTES ? Math.ceil(deflated.length / PART_BYTES) : 0;
  if (count > room.actions || deflated.length + count * PART_OVERHEAD_BYTES > room.bytes) return undefined;
  if (!count) return { attributes: { response: deflated }, parts: [] };
  const parts = partKeys(record, count).map((pk, at) => {
    const part = deflated.subarray(at * PART_BYTES, (at + 1) * PART_BYTES);
    const members = { pk, part, expiresAt: expiresAt + PART_GRACE_SECONDS };
    return { Put: { TableName: layout.name, Item: layout.encode(members) } };
  });
  return { attributes: { responseParts: count }, parts };
}

export async function readResponse(
  record: KeyRecord,
  table: KeyTable,
): Promise<{ kind: "replay"; result: unknown } | { kind: "missing" } | Unavailable> {
  let stored = record.response;
  if (record.responseParts) {
    const parts: Uint8Array[] = [];
    for (const found of await Promise.all(partKeys(record, record.responseParts).map((pk) => table.readItem(pk)))) {
      if (found.kind === "unavailable") return found;
      const part = found.item?.[table.layout.attribute("part")]?.B;
      if (!part) return { kind: "missing" };
      parts.push(part);
    }
    stored = Buffer.concat(parts);
  }
  if (stored === undefined) return { kind: "missing" };
  return {
    kind: "replay",
    result: resultIn(`${typeof stored === "string" ? stored : inflateRawSync(stored)}`),
  };
}

function partKeys({ pk, generation }: KeyRecord, count: number): string[] {
  return Array.from({ length: count }, (_, at) => `${pk}#${generation}#${at}`);
}
