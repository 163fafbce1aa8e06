import type { Command, Report } from "../command.ts";
import { describeEvent, eventsAbout } from "../events.ts";
import { logQuery } from "../log-query.ts";
import { findNamed } from "../records.ts";
import { quoted, section } from "../text.ts";
import { timeline, viewOf } from "../timeline.ts";
import { compare } from "./compare.ts";

export async function inspect(command: Command): Promise<Report> {
  const { operands, options, tables } = command;
  tables.noteMissingOutbox();
  if (operands.length === 2 && !options.record) return compare(command);

  const matches = await findNamed(command);
  if (!matches.length) return withoutRecord(command);
  const records = await Promise.all(matches.map(({ record }) => viewOf(record, tables)));
  const query = logQuery({ keys: records.map(({ key }) => key) });
  return {
    outcome: "ok",
    json: { records, events: [], logQuery: query },
    lines: [
      ...records.flatMap((view) => [...timeline(view), ""]),
      "Replays and refusals are not in a record. This Logs Insights query shows them:",
      `  ${query}`,
    ],
  };
}

/** An event can outlive the record, and carries its key. */
async function withoutRecord(command: Command): Promise<Report> {
  const { operands } = command;
  const [term] = operands;
  const events = term ? await eventsAbout(term, command) : [];
  const query = term ? logQuery({ keys: [term, ...events.map(({ key }) => key)], made: [term] }) : null;
  const emitted = events.flatMap((event) => [describeEvent(event), `  emitted under key ${quoted(event.key)}`]);
  return {
    outcome: "not_found",
    json: { records: [], events, logQuery: query },
    lines: [
      "No record matches: the key was never reserved here, or has expired.",
      ...section("The outbox still has:", emitted),
      ...(query ? ["This Logs Insights query can say which:", `  ${query}`] : []),
    ],
  };
}
