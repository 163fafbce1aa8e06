import { setTimeout as sleep } from "node:timers/promises";
import type { CancellationReason } from "@aws-sdk/client-dynamodb";
import type { Item } from "../format/item.ts";

export interface DynamoDbError extends Error {
  code?: string;
  $metadata?: { httpStatusCode?: number };
  Item?: Item;
  CancellationReasons?: CancellationReason[];
}

/**
 * - `conflict`, `throttled`: not applied, and worth sending again.
 * - `unknown`: may have been applied.
 * - `condition`, `rejected`: not applied, and sending it again would not help.
 */
export type FailureKind = "conflict" | "throttled" | "unknown" | "condition" | "rejected";

/** By name: `instanceof` fails when two copies of the SDK are loaded, which is usual on Lambda. */
function failureKind(error: DynamoDbError): FailureKind {
  const names = `${error.name} ${error.CancellationReasons?.map((reason) => reason.Code) ?? ""}`;
  // A failed condition is final even beside a conflict, and whatever is done about it is fenced.
  if (/ConditionalCheckFailed/.test(names)) return "condition";
  if (/TransactionConflict/.test(names)) return "conflict";
  if (/Throttling|ThroughputExceeded|RequestLimitExceeded/.test(names)) return "throttled";
  if (/TransactionInProgress|Timeout/.test(names)) return "unknown";
  const status = error.$metadata?.httpStatusCode ?? 0;
  return (status >= 400 && status < 500) || /Validation|ResourceNotFound|AccessDenied/.test(names)
    ? "rejected"
    : "unknown";
}

// The SDK has already repeated a throttled or unknown request by itself. It never repeats a conflict.
const MOST_SENDS: Partial<Record<FailureKind, number>> = { conflict: 10, throttled: 5, unknown: 3 };
const RESEND_WITHIN_MS = 5000;

export type SendFailure = { kind: FailureKind; error: DynamoDbError };

/** Only for requests that are safe to apply twice. `giveUpOn` names a failure that the caller wants at once. */
export async function sendWithRetries<Output>(
  send: () => Promise<Output>,
  giveUpOn?: FailureKind,
): Promise<{ kind: "sent"; output: Output } | SendFailure> {
  const startedAtMs = Date.now();
  let mayHaveApplied = false;
  for (let sends = 1; ; sends++) {
    try {
      return { kind: "sent", output: await send() };
    } catch (thrown) {
      const error = thrown as DynamoDbError;
      const kind = failureKind(error);
      const mostSends = MOST_SENDS[kind];
      if (!mostSends || kind === giveUpOn) return { kind, error };
      mayHaveApplied ||= kind === "unknown";
      if (sends >= mostSends || Date.now() - startedAtMs > RESEND_WITHIN_MS) {
        return { kind: mayHaveApplied ? "unknown" : kind, error };
      }
      await sleep(Math.random() * Math.min(250, 10 << sends));
    }
  }
}
