import { EVENT_FORMAT } from "../../format/outbox-event.ts";
import { readEvents, redriveEvent } from "../../outbox/backlog.ts";
import { agreeTo, type Command, type Report } from "../command.ts";
import { describeEvent, eventView, parkedItems } from "../events.ts";
import { CommandError } from "../exit.ts";
import { counted, quoted, section } from "../text.ts";

export async function redrive(command: Command): Promise<Report> {
  const { operands: ids, tables } = command;
  if (!tables.outboxTable) throw new CommandError("usage", "Pass --outbox-table, or set OUTBOX_TABLE.");
  const items = await (ids.length ? readEvents(ids, tables) : parkedItems(tables));

  const missing = ids.find((id) => !items.some(({ pk }) => pk === id));
  if (missing) throw new CommandError("not_found", `There is no event ${quoted(missing)}. Nothing was changed.`);
  const known = items.filter(({ format }) => format === EVENT_FORMAT);
  const newerEvents = items.filter(({ format }) => format !== EVENT_FORMAT).map(({ pk }) => pk);

  // A parked event is owed to its consumers. A sent one would be a duplicate, which takes a decision.
  const sent = known.filter(({ status }) => status === "sent").map((item) => describeEvent(eventView(item)));
  if (sent.length) await agreeTo(section("Plan: send these again, although they were sent.", sent), command);

  const redriven: string[] = [];
  for (const { pk } of known) if (await redriveEvent(pk, tables)) redriven.push(pk);
  const lines = [
    ...section(`${counted(redriven.length, "event")} will go out with the sweeper's next run:`, redriven),
    ...section("These have a newer format, and were left alone. Upgrade the kit.", newerEvents),
  ];
  return {
    outcome: newerEvents.length ? "refused" : "ok",
    json: { redriven, newerEvents },
    lines: lines.length ? lines : ["No event is parked."],
  };
}
