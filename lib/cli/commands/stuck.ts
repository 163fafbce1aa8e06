import { type KeyRecord, RECORD_FORMAT, stateOf } from "../../format/record.ts";
import { decodeRecord } from "../../store/key-table.ts";
import type { Command, Report } from "../command.ts";
import { describeEvent, eventView, parkedItems } from "../events.ts";
import { CommandError } from "../exit.ts";
import { describeScope, scopeOf } from "../records.ts";
import { counted, isoTime, quoted, section } from "../text.ts";

const PROBLEMS = {
  held: "Held keys: retries are refused. Settle each with resolve --release or --complete",
  open_step: "Open steps: the call may have been made. A retry looks it up; or use resolve --step",
  uncommitted_step: "Steps that finished with no commit: a retry finishes the request; or use resolve --complete",
  dead_lease: "Dead leases: the next retry takes over by itself",
};

export async function stuck({ operands, tables }: Command): Promise<Report> {
  if (operands.length) throw new CommandError("usage", "stuck takes no key or id.");
  const items = await tables.scan({
    TableName: tables.store.name,
    // The parts of a large response have neither attribute.
    FilterExpression: "#format > :format OR (attribute_exists(fence) AND #status <> :completed)",
    ExpressionAttributeNames: { "#format": "format", "#status": "status" },
    ExpressionAttributeValues: { ":format": { N: `${RECORD_FORMAT}` }, ":completed": { S: "completed" } },
  });
  const records = items.filter(({ format }) => format?.N === `${RECORD_FORMAT}`).map(decodeRecord);
  const newerRecords = items.length - records.length;
  const keys = records
    .flatMap((record) => {
      const problem = problemOf(record);
      const since = isoTime(record.history.at(-1)?.atMs ?? record.createdAtMs);
      const openSteps = record.steps?.filter(({ status }) => status === "open").map(({ name }) => name) ?? [];
      return problem ? [{ problem, record: record.pk, ...scopeOf(record), since, openSteps }] : [];
    })
    .sort((a, b) => a.since.localeCompare(b.since));

  tables.noteMissingOutbox();
  const events = tables.outboxTable ? (await parkedItems(tables)).map(eventView) : null;

  const lines = Object.entries(PROBLEMS).flatMap(([problem, title]) => {
    const rows = keys
      .filter((key) => key.problem === problem)
      .flatMap((key) => [
        `${key.since}  ${[describeScope(key), ...key.openSteps.map((name) => `step ${quoted(name)}`)].join(", ")}`,
        `  --record=${key.record}`,
      ]);
    return section(title, rows);
  });
  lines.push(...section("Parked events: mend the cause, then redrive", events?.map(describeEvent) ?? []));
  if (newerRecords) lines.push(`${counted(newerRecords, "record")} of a newer format went unread. Upgrade the kit.`);
  return {
    outcome: lines.length ? "stuck" : "ok",
    json: { keys, parkedEvents: events, newerRecords },
    lines: lines.length ? lines : ["Nothing is stuck."],
  };
}

/** A released key with no step is not stuck: it did nothing, and expires. */
function problemOf(record: KeyRecord): keyof typeof PROBLEMS | undefined {
  const state = stateOf(record);
  if (state === "running" || state === "expired") return undefined;
  if (record.steps?.some(({ status }) => status === "open")) return "open_step";
  if (state === "held") return state;
  if (record.steps) return "uncommitted_step";
  return state === "dead_lease" ? state : undefined;
}
