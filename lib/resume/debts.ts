// A resumer pays the debts that clients have left. It needs only the record, and calls no handler.
import type { Link } from "../adapters/resumable.ts";
import type { ResumerObservation } from "../base/observe.ts";
import { payRecord } from "../capture/sends/pay-record.ts";
import { type KeyRecord, stateOf } from "../format/record.ts";
import { dynamoDb } from "../store/client.ts";
import type { KeyTable } from "../store/key-table.ts";
import type { Run } from "./run.ts";
import { MOST_TRIES, tried } from "./schedule.ts";

type Report = (type: ResumerObservation["type"], details?: Partial<ResumerObservation>) => void;

/** Tries a debt if it is due, and stops trying it if that is hopeless. */
export async function attendDebt(
  record: KeyRecord,
  link: Link,
  table: KeyTable,
  run: Run,
  report: Report,
): Promise<void> {
  const { resumeStopped, resumeAtMs = 0, history } = record;
  const isLeftToClient = Date.now() - (history.at(-1)?.atMs ?? 0) < run.minAgeSeconds * 1000;
  if (stateOf(record) !== "owing" || resumeStopped || resumeAtMs > Date.now() || isLeftToClient) return;

  const counted = await table.change(record, tried(record));
  if (counted.kind === "unavailable") throw counted.error;
  if (counted.kind !== "written") return;
  const tries = counted.record.resumeTries ?? 0;
  const payer = {
    table,
    client: dynamoDb(link.settings.client),
    leaseMs: run.tryMs(),
    requestId: run.context?.awsRequestId,
  };
  const paid = await payRecord(counted.record, payer);
  if (!paid) return;
  if (!paid.failure) return report("resumed", { tries });

  const { code, isForGood } = paid.failure;
  report("resume_failed", { tries, reason: code });
  if (!isForGood && tries < MOST_TRIES) return;
  const reason = isForGood ? "send_refused" : "too_many_tries";
  const stopped = await table.change(paid.record, { resumeStopped: reason });
  if (stopped.kind === "written") report("resume_stopped", { tries, reason });
}
