import type { Scope } from "../base/key.ts";
import {
  derivedId,
  type HistoryEntry,
  type KeyRecord,
  type State,
  type StepRecord,
  stateOf,
} from "../format/record.ts";
import { readResponse } from "../store/responses.ts";
import { describeEvent, type EventView, eventsById } from "./events.ts";
import { scopeOf } from "./records.ts";
import type { Tables } from "./tables.ts";
import { counted, indented, isoTime, quoted, section } from "./text.ts";

/** What `inspect` tells of a record. Bodies and the results of steps stay in the table. */
export interface RecordView extends Scope {
  record: string;
  state: State;
  attempts: number;
  fingerprint: string;
  createdAt: string;
  leaseEndsAt: string;
  expiresAt: string | null;
  made: string | null;
  ids: string[];
  /** `statusCode` is `null` for a result that is no HTTP response. */
  response: { isReplayable: boolean; statusCode: number | null } | null;
  steps: (Pick<StepRecord, "name" | "status" | "runs"> & { stepKey: string; settlesAt: string })[];
  events: EventView[];
  history: (Omit<HistoryEntry, "atMs"> & { at: string })[];
}

const STATES: Record<State, string> = {
  completed: "completed",
  expired: "expired: a request with this key now runs as a new one",
  running: "running",
  held: "held: its attempt died, and retries are refused until it is resolved",
  dead_lease: "dead lease: its attempt died, and the next retry takes over",
  released: "released: the next retry runs the handler",
};

const HAPPENINGS: Record<HistoryEntry["event"], string> = {
  reserved: "reserved the key",
  taken_over: "took the key over",
  released: "released the key",
  completed: "committed",
  step_opened: "began a step",
  step_done: "finished a step",
  resolved: "was resolved by an operator",
};

export async function viewOf(record: KeyRecord, tables: Tables): Promise<RecordView> {
  return {
    record: record.pk,
    ...scopeOf(record),
    state: stateOf(record),
    attempts: record.attempt,
    fingerprint: record.fingerprint,
    createdAt: isoTime(record.createdAtMs),
    leaseEndsAt: isoTime(record.leaseEndsAtMs),
    expiresAt: record.expiresAt ? isoTime(record.expiresAt * 1000) : null,
    made: record.made ?? null,
    ids: record.ids ?? [],
    response: await responseOf(record, tables),
    steps: (record.steps ?? []).map(({ name, status, runs, deadlineMs, settleMs }) => ({
      name,
      status,
      runs,
      stepKey: derivedId(record, "step", name),
      settlesAt: isoTime(deadlineMs + settleMs),
    })),
    events: await eventsById(record.events ?? [], tables),
    history: record.history.map(({ atMs, ...entry }) => ({ at: isoTime(atMs), ...entry })),
  };
}

async function responseOf(record: KeyRecord, { store }: Tables): Promise<RecordView["response"]> {
  if (record.status !== "completed") return null;
  const stored = await readResponse(record, store);
  if (stored.kind === "unavailable") throw stored.error;
  if (stored.kind === "missing") return { isReplayable: false, statusCode: null };
  return { isReplayable: true, statusCode: Number((stored.result as { statusCode?: unknown })?.statusCode) || null };
}

export function timeline(view: RecordView): string[] {
  const { response, history } = view;
  const facts = {
    Tenant: view.tenant && quoted(view.tenant),
    Operation: quoted(view.operation),
    Resource: view.resource && quoted(view.resource),
    Record: view.record,
    State: `${STATES[view.state]} (${counted(view.attempts, "attempt")})`,
    "Lease ends": view.state === "running" && view.leaseEndsAt,
    Fingerprint: view.fingerprint,
    Made: view.made && quoted(view.made),
    Response: response && (response.isReplayable ? (response.statusCode ?? "stored") : "not stored, so not replayable"),
    Expires: view.expiresAt ?? "not until it completes, since it has a step",
  };
  return [
    `Key ${quoted(view.key)}`,
    ...indented([
      ...Object.entries(facts).flatMap(([label, fact]) => (fact ? [`${label.padEnd(13)}${fact}`] : [])),
      ...section(
        history[0]?.event === "reserved" ? "Timeline" : "Timeline (its beginning is only in the logs)",
        history.map(describeEntry),
      ),
      ...section(
        "Steps",
        view.steps.map(
          ({ name, status, runs, stepKey }) =>
            `${quoted(name)} ${status}, ${counted(runs, "call")}, step key ${stepKey}`,
        ),
      ),
      ...section("Events", view.events.map(describeEvent)),
    ]),
  ];
}

function describeEntry({ at, attempt, event, note }: RecordView["history"][number]): string {
  const isRequestId = event === "reserved" || event === "taken_over";
  const detail = note ? `${isRequestId ? ", in request" : ":"} ${quoted(note)}` : "";
  return `${at}  attempt ${attempt} ${HAPPENINGS[event]}${detail}`;
}
