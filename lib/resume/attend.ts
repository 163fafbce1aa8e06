import type { Link } from "../adapters/resumable.ts";
import { errorName } from "../base/errors.ts";
import type { ResumerObservation } from "../base/observe.ts";
import { within } from "../base/time.ts";
import type { KeyRecord } from "../format/record.ts";
import { NOT_BEGUN } from "../format/resume.ts";
import type { KeyTable } from "../store/key-table.ts";
import { attendDebt } from "./debts.ts";
import type { Run } from "./run.ts";
import { isUnattended, MOST_TRIES, nextMove, tried } from "./schedule.ts";
import { type Tried, tryRequest } from "./try.ts";

/** Tries one key if it is due, and stops trying it if that is hopeless. Never rejects. */
export async function attend(pk: string, link: Link, table: KeyTable, run: Run): Promise<void> {
  let record: KeyRecord | undefined;
  function report(type: ResumerObservation["type"], details?: Partial<ResumerObservation>): void {
    const { tenant, operation = link.settings.operation, resource, key, resumeTries: tries } = record ?? {};
    run.report({ type, tenant, operation, resource, key, tries, ...details });
  }

  async function read(): Promise<KeyRecord | undefined> {
    const found = await table.read(pk);
    if (found.kind === "unavailable") throw found.error;
    return found.record;
  }

  /** `undefined` if a client or another resumer wrote first. */
  async function change(seen: KeyRecord, changes: Partial<KeyRecord>): Promise<KeyRecord | undefined> {
    const written = await table.change(seen, changes);
    if (written.kind === "unavailable") throw written.error;
    return written.kind === "written" ? written.record : undefined;
  }

  async function stop(seen: KeyRecord, reason: string, error?: unknown): Promise<void> {
    if (await change(seen, { resumeStopped: reason })) report("resume_stopped", { reason, error });
  }

  try {
    record = await read();
    if (record?.debt) return await attendDebt(record, link, table, run, report);
    if (!link.settings.resumable) return;
    const move = record ? nextMove(record, run, link.settings.afterCrash) : "wait";
    if (!record || move === "wait") return;
    if (move !== "try") return await stop(record, move);
    record = await change(record, tried(record));
    if (!record) return;

    const ending = await tryInTime(link, record, run);
    if (!("reason" in ending)) return ending.kind === "overtaken" ? undefined : report(ending.kind);
    const { kind, reason, error } = ending;
    report("resume_failed", { reason, error });
    if (kind === "failed" && (record.resumeTries ?? 0) < MOST_TRIES) return;
    const latest = await read();
    // One that is still running is stopped by a later run.
    if (!latest || !isUnattended(latest)) return;
    await stop(latest, kind === "hopeless" || reason === NOT_BEGUN ? reason : "too_many_tries", error);
  } catch (error) {
    report("resume_failed", { reason: errorName(error), error });
  }
}

/** The try gets a context of its own, with its own deadline. After that the engine lets it commit nothing. */
function tryInTime(link: Link, record: KeyRecord, run: Run): Promise<Tried> {
  const tryMs = run.tryMs();
  const endsAtMs = Date.now() + tryMs;
  const context = { ...run.context, getRemainingTimeInMillis: () => endsAtMs - Date.now() };
  return within(tryMs, () => tryRequest(link, record, context)).catch((error) => ({
    kind: "failed",
    reason: errorName(error),
    error,
  }));
}
