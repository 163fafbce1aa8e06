import { describeEffects, type Effects, type KeyRecord, stateOf } from "../format/record.ts";

/** What a held, failed or marked run changed. A program reads `effects`, and a person `changed`. */
export interface ChangesView {
  /** Such as `PutItem on Orders; POST to api.stripe.com`. `null` where the key is neither held, failed nor marked. */
  changed: string | null;
  effects: Effects | null;
}

export function changesOf(record: KeyRecord): ChangesView {
  const { effects } = record;
  if (effects) return { changed: describeEffects(effects), effects };
  // An operator, an earlier release and `afterCrash: "hold"` can each hold a key without having seen a call.
  return { changed: isHeldOrFailed(record) ? "not known" : null, effects: null };
}

/** No retry of such a key runs the handler. */
export function isHeldOrFailed(record: KeyRecord): boolean {
  return ["held", "failed"].includes(stateOf(record));
}
