import type { TransactWriteItem } from "@aws-sdk/client-dynamodb";
import type { Observation } from "../base/observe.ts";
import type { KeyRecord } from "../format/record.ts";
import type { Changes } from "../format/transitions.ts";
import type { Written } from "../store/key-table.ts";
import { canTakeOver, isAnswered, outcomeForDuplicate, stateFor, storeUnavailable } from "./duplicate.ts";
import type { KeyedRequest } from "./identify.ts";
import type { Outcome } from "./outcome.ts";

/** An ending without a commit. */
interface LettingGo {
  changesTo(record: KeyRecord): Changes;
  actions?: TransactWriteItem[];
  /** Reported once the change is written. */
  observation: Observation;
  outcome: Outcome;
  when?: "late" | undefined;
}

/** One holding of a key, from its reservation to its end: how it writes, and how it lets go. */
export interface Attempt {
  /** As last written. */
  record: KeyRecord;
  hasEnded?: boolean;
  /** Why no step can run, if none can. */
  forbidsSteps?: string | undefined;
  /** A `late` write comes after its invocation's time may have run out, and gets a little time of its own. */
  write(changesTo: (record: KeyRecord) => Changes, actions: TransactWriteItem[], when?: "late"): Promise<Written>;
  /** Gives the ending's outcome, unless another attempt has answered this key. */
  letGo(ending: LettingGo): Promise<Outcome>;
  /** A write was blocked by this record of another attempt. */
  lost(found: KeyRecord | undefined): Promise<Outcome>;
}

/** The record is in the table, and every write is fenced on the one before. */
export function reservedKey(request: KeyedRequest, record: KeyRecord): Attempt {
  // Steps may run side by side, but each write needs the fence that the last one set.
  let lastWrite: Promise<unknown> = Promise.resolve();

  const attempt: Attempt = {
    record,
    write(changesTo, actions, when) {
      const write = async (): Promise<Written> => {
        const table = when === "late" ? request.table.afterDeadline() : request.table;
        const written = await table.change(attempt.record, changesTo(attempt.record), actions);
        if (written.kind === "written") attempt.record = written.record;
        return written;
      };
      const next = lastWrite.then(write, write);
      lastWrite = next;
      return next;
    },
    async letGo({ changesTo, actions = [], observation, outcome, when }) {
      // A write that fails must not hide why the attempt ended. The lease runs out instead.
      const written = await attempt.write(changesTo, actions, when).catch(() => undefined);
      if (written?.kind === "written") {
        const error = outcome.kind === "thrown" ? { error: outcome.error } : {};
        request.report(observation.type, { attempt: record.attempt, ...observation, ...error });
      }
      if (written?.kind === "unavailable") storeUnavailable(written, request);
      if (written?.kind !== "blocked") return outcome;
      request.report("lost_key", { attempt: record.attempt });
      const isForCaller = when !== "late" && isAnswered(stateFor(written.record, request));
      return isForCaller ? outcomeForDuplicate(written.record, request) : outcome;
    },
    lost(found) {
      request.report("lost_key", { attempt: record.attempt });
      return outcomeForDuplicate(found, request);
    },
  };
  return attempt;
}

/** For `reserve: "at-commit"`: the record enters the table with the commit, or not at all. */
export function unreservedKey(request: KeyedRequest, record: KeyRecord): Attempt {
  const { table } = request;
  return {
    record,
    forbidsSteps: 'cannot run with `reserve: "at-commit"`',
    // Without a reservation, finding the key taken is how an ordinary duplicate ends.
    lost: (found) => outcomeForDuplicate(found, request),
    async write(changesTo, actions) {
      const next = { ...record, ...changesTo(record) };
      const written = await table.create(next, actions);
      const found = written.kind === "blocked" ? written.record : undefined;
      if (!found || found.steps || !canTakeOver(stateFor(found, request))) return written;
      // A deploy that still reserved first left this record behind.
      const { pk: _pk, ...replacement } = next;
      return table.change(found, replacement, actions);
    },
    async letGo({ observation, outcome }) {
      // A duplicate's run can fail just because the first one committed, and must then get the first one's response.
      const found = await table.read(request.pk);
      if (found.kind === "unavailable") return storeUnavailable(found, request);
      const state = stateFor(found.record, request);
      if (isAnswered(state) || state === "mismatch") return outcomeForDuplicate(found.record, request);
      request.report("release", { attempt: 1, reason: observation.reason });
      return outcome;
    },
  };
}

/** For `IDEMPOTENCY_DISABLED`: there is no record, and what is staged is sent by itself. */
export function noKey(request: KeyedRequest, record: KeyRecord): Attempt {
  const attempt: Attempt = {
    ...unreservedKey(request, record),
    forbidsSteps: undefined,
    async write(changesTo, actions) {
      const changes = changesTo(attempt.record);
      const failure = actions.length ? await request.table.sendWithoutRecord(actions) : undefined;
      return failure ?? { kind: "written", record: Object.assign(record, changes) };
    },
    letGo: async ({ outcome }) => outcome,
  };
  return attempt;
}
