import type { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { afterPayment, type Payment, takenOverToPay } from "../../format/debt.ts";
import type { KeyRecord } from "../../format/record.ts";
import type { KeyTable } from "../../store/key-table.ts";
import { pay } from "./sender.ts";

interface Payer {
  table: KeyTable;
  /** Its credentials sign the sends. */
  client: DynamoDBClient;
  leaseMs: number;
  requestId?: string | undefined;
}

/**
 * Pays a record's debt outside any request, for a resumer or an operator.
 * Gives `undefined` if someone else wrote the record first, and throws if DynamoDB does not answer.
 */
export async function payRecord(
  seen: KeyRecord,
  { table, client, leaseMs, requestId }: Payer,
): Promise<(Payment & { record: KeyRecord }) | undefined> {
  const endsAtMs = Math.ceil(Date.now() + leaseMs);
  const taken = await table.change(seen, takenOverToPay(seen, endsAtMs, requestId));
  if (taken.kind === "unavailable") throw taken.error;
  if (taken.kind !== "written") return undefined;

  const payment = await pay(seen.debt?.sends ?? [], client, () => endsAtMs - Date.now());
  const noted = await table.change(taken.record, { ...afterPayment(taken.record, payment), leaseEndsAtMs: Date.now() });
  if (noted.kind === "unavailable") throw noted.error;
  return noted.kind === "written" ? { ...payment, record: noted.record } : undefined;
}
