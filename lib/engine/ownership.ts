import type { TransactWriteItem } from "@aws-sdk/client-dynamodb";
import type { KeyRecord } from "../format/record.ts";
import { type Changes, released } from "../format/transitions.ts";
import type { Written } from "../store/key-table.ts";
import { outcomeForDuplicate, standingOf, storeUnavailable } from "./duplicate.ts";
import type { KeyedRequest } from "./identify.ts";
import type { Outcome } from "./outcome.ts";

/** An attempt's hold on its record: how it writes, and how it lets go. */
export interface Ownership {
  /** As last written. */
  record: KeyRecord;
  write(changesTo: (record: KeyRecord) => Changes, actions: TransactWriteItem[]): Promise<Written>;
  /** Ends without a commit. Gives `outcome`, unless another attempt has answered for this key. */
  release(reason: string, outcome: Outcome): Promise<Outcome>;
}

/** The record is in the table, and every write is fenced on the one before. */
export function reservedKey(request: KeyedRequest, record: KeyRecord): Ownership {
  // Steps may run side by side, but each write needs the fence that the last one set.
  let lastWrite: Promise<unknown> = Promise.resolve();

  const held: Ownership = {
    record,
    write(changesTo, actions) {
      const write = async (): Promise<Written> => {
        const written = await request.store.change(held.record, changesTo(held.record), actions);
        if (written.kind === "written") held.record = written.record;
        return written;
      };
      const next = lastWrite.then(write, write);
      lastWrite = next;
      return next;
    },
    async release(reason, outcome) {
      // A release that fails must not hide why the attempt ended. The lease runs out instead.
      const written = await held
        .write((latest) => released(latest, reason), [])
        .catch((error) => ({ kind: "unavailable", why: "rejected", error }) as const);
      const { attempt } = record;
      if (written.kind === "written") request.report("release", { attempt, reason, transition: "processing->failed" });
      if (written.kind === "unavailable") storeUnavailable(written, request);
      if (written.kind !== "blocked") return outcome;
      request.report("lost_key", { attempt });
      return standingOf(written.record, request) === "completed"
        ? outcomeForDuplicate(written.record, request)
        : outcome;
    },
  };
  return held;
}

/** For `reserve: "at-commit"`: the record enters the table with the commit, or not at all. */
export function unreservedKey(request: KeyedRequest, record: KeyRecord): Ownership {
  const { store } = request;
  return {
    record,
    async write(changesTo, actions) {
      const next = { ...record, ...changesTo(record) };
      const written = await store.create(next, actions);
      const found = written.kind === "blocked" ? written.record : undefined;
      if (!found || found.steps || standingOf(found, request) !== "abandoned") return written;
      // A deploy that still reserved first left this record behind.
      const { pk: _pk, ...replacement } = next;
      return store.change(found, replacement, actions);
    },
    async release(reason, outcome) {
      // A duplicate's run can fail just because the first one committed, and must then get the first one's response.
      const found = await store.read(request.pk);
      if (found.kind === "unavailable") return storeUnavailable(found, request);
      if (["completed", "mismatch"].includes(standingOf(found.record, request))) {
        return outcomeForDuplicate(found.record, request);
      }
      request.report("release", { attempt: 1, reason });
      return outcome;
    },
  };
}
