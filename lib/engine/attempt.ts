import type { TransactWriteItem } from "@aws-sdk/client-dynamodb";
import type { KeyRecord } from "../format/record.ts";
import type { Changes } from "../format/transitions.ts";
import { held, released } from "../format/transitions.ts";
import type { Written } from "../store/key-table.ts";
import { canTakeOver, outcomeForDuplicate, stateFor, storeUnavailable } from "./duplicate.ts";
import type { KeyedRequest } from "./identify.ts";
import type { Outcome } from "./outcome.ts";

export type LetGo = "release" | "held";

/** One holding of a key, from its reservation to its end: how it writes, and how it lets go. */
export interface Attempt {
  /** As last written. */
  record: KeyRecord;
  /** Why no step can run, if none can. */
  forbidsSteps?: string | undefined;
  write(changesTo: (record: KeyRecord) => Changes, actions: TransactWriteItem[]): Promise<Written>;
  /** Ends without a commit. Gives `outcome`, unless another attempt has completed this key. */
  letGo(how: LetGo, reason: string, outcome: Outcome): Promise<Outcome>;
  /** A write was blocked by this record of another attempt. */
  lost(found: KeyRecord | undefined): Promise<Outcome>;
}

/** The record is in the table, and every write is fenced on the one before. */
export function reservedKey(request: KeyedRequest, record: KeyRecord): Attempt {
  // Steps may run side by side, but each write needs the fence that the last one set.
  let lastWrite: Promise<unknown> = Promise.resolve();

  const self: Attempt = {
    record,
    write(changesTo, actions) {
      const write = async (): Promise<Written> => {
        const written = await request.table.change(self.record, changesTo(self.record), actions);
        if (written.kind === "written") self.record = written.record;
        return written;
      };
      const next = lastWrite.then(write, write);
      lastWrite = next;
      return next;
    },
    async letGo(how, reason, outcome) {
      const changesTo = how === "held" ? held : released;
      // A release that fails must not hide why the attempt ended. The lease runs out instead.
      const written = await self
        .write((latest) => changesTo(latest, reason, request.settings.ttlSeconds), [])
        .catch(() => undefined);
      const { attempt } = record;
      if (written?.kind === "written") {
        const transition = how === "held" ? undefined : "processing->failed";
        request.report(how, {
          attempt,
          reason,
          transition,
          ...(outcome.kind === "thrown" && { error: outcome.error }),
        });
      }
      if (written?.kind === "unavailable") storeUnavailable(written, request);
      if (written?.kind !== "blocked") return outcome;
      request.report("lost_key", { attempt });
      return stateFor(written.record, request) === "completed" ? outcomeForDuplicate(written.record, request) : outcome;
    },
    lost(found) {
      request.report("lost_key", { attempt: record.attempt });
      return outcomeForDuplicate(found, request);
    },
  };
  return self;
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
    async letGo(_how, reason, outcome) {
      // A duplicate's run can fail just because the first one committed, and must then get the first one's response.
      const found = await table.read(request.pk);
      if (found.kind === "unavailable") return storeUnavailable(found, request);
      if (["completed", "mismatch"].includes(stateFor(found.record, request))) {
        return outcomeForDuplicate(found.record, request);
      }
      request.report("release", { attempt: 1, reason });
      return outcome;
    },
  };
}

/** For `IDEMPOTENCY_DISABLED`: there is no record, and what is staged is sent by itself. */
export function noKey(request: KeyedRequest, record: KeyRecord): Attempt {
  request.warn("IDEMPOTENCY_DISABLED is set: every duplicate runs. Unset it outside tests.");
  const self: Attempt = {
    ...unreservedKey(request, record),
    forbidsSteps: undefined,
    async write(changesTo, actions) {
      const changes = changesTo(self.record);
      const failure = actions.length ? await request.table.sendWithoutRecord(actions) : undefined;
      return failure ?? { kind: "written", record: Object.assign(record, changes) };
    },
    letGo: async (_how, _reason, outcome) => outcome,
  };
  return self;
}
