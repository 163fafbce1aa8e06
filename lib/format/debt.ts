// The sends that a key has committed to, and that are not known to be made.
import type { Debt, KeyRecord, OwedSend } from "./record.ts";
import { type Changes, expiry, remember } from "./transitions.ts";

/** What came of making sends. */
export interface Payment {
  owed: OwedSend[];
  /** Given unless all were made. `code` is the service's, or an error's name. */
  failure?: { code: string; isForGood: boolean };
}

export function describeSends(sends: OwedSend[]): string {
  return [...new Set(sends.map(({ name }) => name))].join("; ");
}

/** Commits with the writes that the sends tell of. The index of open keys shows a resumer `resumeAtMs`, and not the debt. */
export function owing(sends: OwedSend[], ttlSeconds: number): Changes {
  return {
    debt: { sends, ttlSeconds },
    expiresAt: undefined,
    resumeAtMs: Date.now(),
    resumeTries: undefined,
    resumeStopped: undefined,
  };
}

/** Takes the key only to make its sends, so whatever else the record says stays. */
export function takenOverToPay(record: KeyRecord, leaseEndsAtMs: number, requestId: string | undefined): Changes {
  const attempt = record.attempt + 1;
  return { attempt, leaseEndsAtMs, history: remember({ ...record, attempt }, "taken_over", requestId) };
}

/** The lease is left as it is, since a run that has stepped aside goes on under it. */
export function afterPayment(record: KeyRecord, { owed, failure }: Payment): Changes {
  if (!failure) return { ...withoutDebt(record), history: remember(record, "sent") };
  const debt = { ...(record.debt as Debt), sends: owed, refusal: failure.isForGood ? failure.code : undefined };
  return { debt, history: remember(record, "send_failed", `${owed[0]?.name}: ${failure.code}`) };
}

/** The key becomes what it would have been, had it never owed. */
export function withoutDebt({ status, afterCrash, steps, debt, leaseEndsAtMs }: KeyRecord): Changes {
  const expires = status === "owing" || (!afterCrash && !steps);
  return {
    status: status === "owing" ? "completed" : status,
    debt: undefined,
    expiresAt: debt && expires ? expiry(debt.ttlSeconds, leaseEndsAtMs) : undefined,
    resumeAtMs: undefined,
    resumeTries: undefined,
    resumeStopped: undefined,
  };
}
