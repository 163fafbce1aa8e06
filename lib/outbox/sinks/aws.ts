import { reasonOf, type SinkEntry, type SinkFailure } from "./sink.ts";

/** Both services take 10 entries. With their envelopes these stay under 256 KiB, the least that either may allow. */
export const AWS_BATCH_LIMITS = { maxEvents: 10, maxBytes: 250_000 };

const ABOUT_THE_CONTENT = /Validation|InvalidArgument|InvalidParameterValue|InvalidMessageContents|TooLong|TooLarge/;
const ABOUT_THE_SERVICE = /Throttl|NotAuthorizedForSource|Kms/i;

/** For a call that failed as a whole. Rethrows what one event may have caused, so that each is then sent alone. */
export function callFailed(entries: SinkEntry[], error: unknown): SinkFailure[] {
  const reason = reasonOf(error);
  if (ABOUT_THE_CONTENT.test(reason)) throw error;
  return entries.map(({ event }) => ({ id: event.id, reason, isOutage: true }));
}

/** For an entry that failed inside a 200. */
export function entryFailed({ event }: SinkEntry, reason = "MissingFromReply"): SinkFailure {
  return { id: event.id, reason, isOutage: ABOUT_THE_SERVICE.test(reason) };
}
