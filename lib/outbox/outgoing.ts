import { isKnownFormat } from "../format/forwarded-send.ts";
import type { OutboxEvent } from "../format/outbox-event.ts";
import type { OutboxSettings } from "./options.ts";
import type { ForwardedMessage } from "./sinks/forwarded.ts";
import type { Sink, SinkEntry } from "./sinks/sink.ts";
import type { OutboxItem } from "./table.ts";

/** An item that could be read, and where it goes. */
export interface Outgoing {
  item: OutboxItem;
  /** Without its data, which can take twenty times its size once parsed. */
  event: Omit<OutboxEvent, "data">;
  json: string;
  sink: Sink;
}

/** Or else why it cannot be sent. */
export function outgoing(item: OutboxItem, { sink, forwardingSinks }: OutboxSettings): Outgoing | string {
  if (!isKnownFormat(item)) return "unsupported_event_format";
  try {
    const { data: _data, ...event }: OutboxEvent = JSON.parse(item.event);
    if (event.id !== item.pk) return "unreadable_event";
    const { destination, body, parameters } = item;
    if (destination === undefined) return { item, event, json: item.event, sink };

    const forwarding = forwardingSinks(event.type, destination);
    if (!forwarding) return "unsupported_event_format";
    if (!body) return "unreadable_event";
    const message: ForwardedMessage = { body, parameters: JSON.parse(`${parameters}`) };
    return { item, event, json: JSON.stringify(message), sink: forwarding };
  } catch {
    return "unreadable_event";
  }
}

export function sinkEntry({ item, json }: Outgoing): SinkEntry {
  return { event: JSON.parse(item.event), json, deduplicationId: `${item.pk}-${item.redrives ?? 0}` };
}

/** Time may run out, so what a sweep tried last goes last. Otherwise a subject's events go in their order. */
export function byTurn(one: Outgoing, other: Outgoing): number {
  const [first, second] = [one.event.sequence, other.event.sequence];
  return (one.item.retryAtMs ?? 0) - (other.item.retryAtMs ?? 0) || Number(first > second) - Number(first < second);
}
