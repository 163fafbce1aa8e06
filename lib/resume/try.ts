import { withIdempotency } from "../adapters/context.ts";
import type { Link } from "../adapters/resumable.ts";
import { errorName } from "../base/errors.ts";
import { invocationOf, type LambdaContext } from "../base/invocation.ts";
import type { Observation } from "../base/observe.ts";
import { runOnce } from "../engine/protocol.ts";
import { classify, isFinal } from "../engine/source.ts";
import type { KeyRecord } from "../format/record.ts";
import { NOT_BEGUN } from "../format/resume.ts";
import { abandon } from "./abandon.ts";
import { arrivalOf, doubtfulStatus } from "./arrival.ts";
import { resumableOf } from "./handlers.ts";
import { Lookups } from "./lookups.ts";
import { StoredRequest } from "./stored-request.ts";

export type Tried =
  | { kind: "resumed" | "abandoned" }
  /** A client or another resumer completed the key first. */
  | { kind: "overtaken" }
  /** A `hopeless` request would fail in the same way again. */
  | { kind: "failed" | "hopeless"; reason: string; error?: unknown };

/** One try at a request, through the same engine as its client's retry. */
export async function tryRequest(link: Link, record: KeyRecord, context: LambdaContext): Promise<Tried> {
  const stored = new StoredRequest(record.request as Uint8Array);
  const arrival = arrivalOf(link, record, stored, invocationOf(context));
  const lookups = new Lookups();
  let isInvalid = false;
  /** Before an open step, the engine gives its own answer in place of this one. */
  let answer: unknown;
  arrival.settings.observe = (seen: Observation) => {
    // The engine answers such a request only that its outcome is unknown.
    isInvalid ||= seen.reason === "invalid_payload";
    return link.settings.observe(seen);
  };
  arrival.hooks = {
    resumer: "resume",
    beforeRun({ attempt }) {
      if (attempt <= record.attempt) throw new RangeError("The key has expired since the resumer read it.");
    },
    beforeCall(name, latest) {
      stored.assertNothingMissed();
      return lookups.beforeCall(name, latest);
    },
    onStep: (result) => lookups.onStep(result),
  };

  let outcome = await runOnce(arrival, async (once) => {
    const result = await lookups.run(() => link.call(stored.event, withIdempotency(context, once)));
    stored.assertNothingMissed();
    answer = result;
    return result;
  });
  const unmade = outcome.kind === "thrown" && !stored.missed && lookups.unmade;
  const { onAbandoned } = resumableOf(link);
  // A client can be told to use a new key. A message has no other, so closing its key would lose its work.
  const hasClient = arrival.source.isHttp && !link.isWebhook;
  if (unmade && !hasClient && !onAbandoned) return { kind: "failed", reason: NOT_BEGUN };
  if (unmade) outcome = await abandon(arrival, unmade, onAbandoned);

  if (outcome.kind === "replay") return { kind: "overtaken" };
  const verdict = outcome.kind === "result" ? classify(arrival.source, outcome.result) : undefined;
  if (verdict && isFinal(verdict)) return { kind: unmade ? "abandoned" : "resumed" };

  const error = outcome.kind === "result" ? undefined : outcome.kind === "thrown" ? outcome.error : outcome.refusal;
  const reason = verdict?.label ?? errorName(error);
  if (/request_abandoned|response_not_replayable/.test(reason)) return { kind: "overtaken" };
  const hopeless =
    (stored.missed && `withheld ${stored.missed}`.slice(0, 100)) ||
    (isInvalid && "invalid_payload") ||
    (reason === "idempotency_key_reused_with_different_payload" && "payload_changed") ||
    (arrival.source.isHttp &&
      (doubtfulStatus(outcome.kind === "result" ? outcome.result : answer) ?? doubtfulStatus(error)));
  return hopeless ? { kind: "hopeless", reason: hopeless, error } : { kind: "failed", reason, error };
}
