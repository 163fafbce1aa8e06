import { unmarshall } from "@aws-sdk/util-dynamodb";
import { EVENT_FORMAT, type OutboxEvent } from "../format/outbox-event.ts";
import { listBacklog, readEvents } from "../outbox/backlog.ts";
import type { OutboxItem } from "../outbox/table.ts";
import type { Command } from "./command.ts";
import { isInScope } from "./records.ts";
import type { Tables } from "./tables.ts";
import { counted, isoTime, quoted } from "./text.ts";

/** What the command tells of an event. Its data stays in the table. */
export interface EventView {
  id: string;
  /** `gone`: only sent events expire. `unknown`: no outbox table was named. */
  status: OutboxItem["status"] | "gone" | "unknown";
  emittedAt?: string;
  sentAt?: string;
  failures?: number;
  reason?: string;
  redrives?: number;
}

/** One whose content could be read, and so names the request that emitted it. */
export interface StoredEvent extends EventView {
  emittedAt: string;
  type: string;
  subject: string | undefined;
  key: string;
  tenant: string;
  operation: string;
}

export async function eventsById(ids: string[], tables: Tables): Promise<(EventView | StoredEvent)[]> {
  const items = tables.outboxTable ? await readEvents(ids, tables) : undefined;
  return ids.map((id) => {
    const item = items?.find(({ pk }) => pk === id);
    return item ? eventView(item) : { id, status: items ? "gone" : "unknown" };
  });
}

/** The events that have this id, subject or key, oldest first. It scans the outbox. */
export async function eventsAbout(term: string, command: Command): Promise<StoredEvent[]> {
  const { tables } = command;
  if (!tables.outboxTable) return [];
  const items = await tables.scan({
    TableName: tables.outboxTable,
    FilterExpression: "contains(#event, :term)",
    ExpressionAttributeNames: { "#event": "event" },
    ExpressionAttributeValues: { ":term": { S: JSON.stringify(term) } },
  });
  return items
    .map((item) => eventView(unmarshall(item) as OutboxItem))
    .filter((event) => "key" in event)
    .filter((event) => [event.id, event.subject, event.key].includes(term) && isInScope(event, command))
    .sort((a, b) => a.emittedAt.localeCompare(b.emittedAt));
}

export async function parkedItems(tables: Tables): Promise<OutboxItem[]> {
  const items: OutboxItem[] = [];
  for await (const item of listBacklog("parked", tables)) items.push(item);
  return items;
}

export function eventView(item: OutboxItem): EventView | StoredEvent {
  const { pk: id, status, createdAtMs, sentAtMs, failures, reason, redrives } = item;
  const sentAt = sentAtMs ? isoTime(sentAtMs) : undefined;
  const view = { id, status, emittedAt: isoTime(createdAtMs), sentAt, failures, reason, redrives };
  if (item.format !== EVENT_FORMAT) return view;
  try {
    const { type, subject, idempotencykey: key, tenant = "", source }: OutboxEvent = JSON.parse(item.event);
    return { ...view, type, subject, key, tenant, operation: decodeURIComponent(source.replace("/operations/", "")) };
  } catch {
    // An event may be parked just because it cannot be read.
    return view;
  }
}

export function describeEvent(event: EventView | StoredEvent): string {
  const { id, status, sentAt, emittedAt, failures, reason, redrives } = event;
  const standing = {
    sent: `sent at ${sentAt}`,
    pending: `not sent yet, emitted at ${emittedAt}`,
    parked: `parked, emitted at ${emittedAt}`,
    gone: "no longer in the outbox, which only sent events leave",
    unknown: "pass --outbox-table to see whether it was sent",
  }[status];
  const failed = failures && `${counted(failures, "failure")}, the last ${quoted(reason ?? "")}`;
  const details = [standing, failed, redrives && counted(redrives, "redrive")].filter(Boolean).join("; ");
  return [id, "type" in event && quoted(event.type), details].filter(Boolean).join("  ");
}
