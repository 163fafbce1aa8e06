import { setTimeout as sleep } from "node:timers/promises";
import type { CancellationReason } from "@aws-sdk/client-dynamodb";
import { usableMs, within } from "../base/time.ts";
import type { Item } from "../format/item.ts";
import { exempt } from "../watch/context.ts";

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
export function failureKind(error: DynamoDbError): FailureKind {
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
/** API Gateway gives up after 29 s, however long the invocation has. */
const THROTTLED_WITHIN_MS = 15_000;
/** One `send`, with the SDK's own four tries. Only an abort signal bounds it on every client, and covers the reply's body. */
const CALL_WITHIN_MS = 13_000;

export type SendFailure = { kind: FailureKind; error: DynamoDbError };

/** The second argument of a client's `send`. */
export type CallLimit = { abortSignal: AbortSignal };

/**
 * - `reservation`: a conflict means that the key's owner is committing, and sending again could cancel that commit.
 * - `finished work`: giving up would throw away a run of the handler, so throttling is waited out.
 */
export type Stake = "reservation" | "finished work";

/** Only for requests that are safe to apply twice. Ends before `remainingMs` has run out. */
export async function sendWithRetries<Output>(
  send: (limit: CallLimit) => Promise<Output>,
  remainingMs: () => number = () => Infinity,
  stake?: Stake,
): Promise<{ kind: "sent"; output: Output } | SendFailure> {
  const startedAtMs = Date.now();
  // The other half is for releasing the key.
  const patienceMs = remainingMs() / 2;
  let mayHaveApplied = false;
  for (let sends = 1; ; sends++) {
    try {
      const limitMs = Math.min(CALL_WITHIN_MS, usableMs(remainingMs()));
      // The kit's own calls are no run's effects.
      return { kind: "sent", output: await within(limitMs, (abortSignal) => exempt(() => send({ abortSignal }))) };
    } catch (thrown) {
      const error = thrown as DynamoDbError;
      const kind = failureKind(error);
      const mostSends = MOST_SENDS[kind];
      if (!mostSends || (kind === "conflict" && stake === "reservation")) return { kind, error };
      mayHaveApplied ||= kind === "unknown";
      const isPatient = kind === "throttled" && stake === "finished work";
      const pauseMs = Math.random() * Math.min(isPatient ? 1000 : 250, 10 * 2 ** sends);
      const resendWithinMs = Math.min(patienceMs, isPatient ? THROTTLED_WITHIN_MS : RESEND_WITHIN_MS);
      if ((sends >= mostSends && !isPatient) || Date.now() + pauseMs - startedAtMs > resendWithinMs) {
        return { kind: mayHaveApplied ? "unknown" : kind, error };
      }
      await sleep(pauseMs);
    }
  }
}
