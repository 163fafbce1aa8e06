import type { DynamoDBClient, TransactWriteItem } from "@aws-sdk/client-dynamodb";
import type { RunView } from "../engine/run-view.ts";
import type { Staged } from "../engine/transaction.ts";
import { type Item, itemBytes } from "../format/item.ts";
import type { Tables } from "./dynamodb/tables.ts";
import type { Applied, WireInput } from "./expressions/index.ts";

export interface PendingWrite {
  /** As it will be committed, with its guard. */
  action: TransactWriteItem;
  /** The request that it came from, which names its item. An outbox entry has none. */
  input?: WireInput;
  /** Answers one get of its item. */
  readBack?: Applied["readBack"];
  /** The id of an outbox entry. */
  eventId?: string;
}

/** A captured run, as the code that answers its calls sees it. */
export interface Capturing {
  readonly run: RunView;
  /** The kit's. */
  readonly client: DynamoDBClient;
  readonly tables: Tables;
  readonly pending: PendingWrite[];
  readonly isCapturing: boolean;
  /** How many outbox entries it has named. */
  sends: number;
  /** Keeps all of one call's `writes` pending, or says why it keeps none. */
  keep(writes: PendingWrite[], callName: string): { why: string } | undefined;
}

type Room = Staged["room"];

export function roomLeft(writes: PendingWrite[], room: Room): Room {
  return { actions: room.actions - writes.length, bytes: room.bytes - bytesOf(writes) };
}

export function fits(writes: PendingWrite[], room: Room): boolean {
  const left = roomLeft(writes, room);
  return left.actions >= 0 && left.bytes >= 0;
}

export function eventIdsOf(writes: PendingWrite[]): string[] {
  return writes.flatMap(({ eventId }) => eventId ?? []);
}

function bytesOf(writes: PendingWrite[]): number {
  let bytes = 0;
  for (const { action } of writes) {
    const write: Record<string, Item | undefined> = Object.values(action)[0];
    bytes += itemBytes(write.Item ?? write.Key) + itemBytes(write.ExpressionAttributeValues);
  }
  return bytes;
}
