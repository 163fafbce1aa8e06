// Which item a call is to. A put does not say which of its attributes are the key, so that takes the table's schema.
import type { TransactWriteItem } from "@aws-sdk/client-dynamodb";
import { locate, type WireInput, type WireItem } from "../expressions/index.ts";
import { type Capturing, type PendingWrite, tableOf } from "../pending.ts";
import type { ItemCall } from "./requests.ts";

export interface Place {
  key: WireItem;
  /** The same for all calls to one item of one table. */
  id: string;
}

/** `undefined` while the table's key is unknown, and for a key that does not fit it. */
export function placeOf({ tables }: Capturing, { table, input }: Pick<ItemCall, "table" | "input">): Place | undefined {
  const schema = tables.schema(table);
  const located = schema && locate(input, schema);
  return located?.kind === "located" ? { key: located.key, id: `${table} ${located.id}` } : undefined;
}

export function pendingAt({ pending }: Capturing, { id }: Place): PendingWrite | undefined {
  return pending.find(({ item }) => item?.id === id);
}

/**
 * Finds the items of the writes that were kept before their table's key was learnt.
 * Gives `false` if the commit will be rejected, since a key does not fit or two writes have the same.
 */
export function placePendingWrites(captured: Capturing): boolean {
  for (const { item } of captured.pending) {
    if (!item || item.id !== undefined || !captured.tables.schema(item.call.table)) continue;
    const place = placeOf(captured, item.call);
    if (!place || pendingAt(captured, place)) return false;
    item.id = place.id;
    item.held = { ...item.held, key: place.key };
  }
  return true;
}

/** Whether an action that the handler staged is to an item that is pending too. */
export function isPendingToo(captured: Capturing, staged: TransactWriteItem): boolean {
  const table = tableOf(staged);
  if (!captured.pending.some(({ item }) => item?.call.table === table)) return false;
  const { Item, Key } = Object.values(staged)[0];
  const scalars = Object.entries<{ B?: Uint8Array }>(Item ?? Key).map(([name, value]) => {
    return [name, value.B ? { B: Buffer.from(value.B).toString("base64") } : value];
  });
  const input: WireInput = { Item: Object.fromEntries(scalars) };
  const place = placeOf(captured, { table, input });
  return place !== undefined && pendingAt(captured, place) !== undefined;
}
