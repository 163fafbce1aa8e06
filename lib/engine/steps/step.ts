import { checkNumber } from "../../base/checks.ts";
import { IdempotencyError } from "../../base/errors.ts";
import type { ObservationType } from "../../base/observe.ts";
import { derivedId, type KeyRecord, MAX_STEPS_BYTES, type StepRecord } from "../../format/record.ts";
import type { Recovery, StepOptions } from "../handler-api.ts";

const DEFAULT_SETTLE_MS = 30_000;
/** A longer delay would make `setTimeout` fire at once. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** What a step needs of its attempt. `save` and `giveUp` throw to stop the handler. */
export interface StepHost {
  record(): KeyRecord;
  assertOpen(): void;
  save(step: StepRecord, prepare?: StepOptions<unknown>["prepare"]): Promise<void>;
  giveUp(step: string, retryAfterMs: number, cause?: unknown): never;
  report(type: ObservationType, step: string): void;
}

export async function runStep(host: StepHost, name: string, options: StepOptions<unknown>): Promise<unknown> {
  const { timeoutMs, settleMs = DEFAULT_SETTLE_MS } = options;
  checkNumber("timeoutMs", timeoutMs, 1);
  checkNumber("settleMs", settleMs, 0);
  const stepKey = derivedId(host.record(), "step", name);
  const nextDeadlineMs = (): number => (timeoutMs ? Math.ceil(Date.now() + timeoutMs) : host.record().leaseEndsAtMs);

  async function saveResult(intent: StepRecord, value: unknown, how: ObservationType): Promise<unknown> {
    const done: StepRecord = { ...intent, status: "done", notDone: undefined, result: jsonOf(name, value) };
    if (Buffer.byteLength(JSON.stringify([host.record().steps, done])) > MAX_STEPS_BYTES) {
      throw new IdempotencyError(
        "invalid_step",
        `Step results may total ${MAX_STEPS_BYTES} bytes. Return less from ${name}.`,
      );
    }
    await host.save(done);
    host.report(how, name);
    return resultOf(done);
  }

  const earlier = host.record().steps?.find((step) => step.name === name);
  if (earlier?.status === "done") return resultOf(earlier);
  if (earlier) {
    // Measured before asking: an answer that was true while the call was still in flight proves nothing.
    const unsettledMs = earlier.deadlineMs + settleMs - Date.now();
    let cause: unknown;
    const found = await until(nextDeadlineMs(), (signal) => options.recover(stepKey, signal)).catch(
      (error): Recovery<unknown> => {
        cause = error;
        return "unknown";
      },
    );
    if (found && typeof found === "object" && "done" in found) return saveResult(earlier, found.done, "step_recovered");
    // An operator's word counts only where the other side has none.
    const isNotDone = found === "not-done" || (found === "unknown" && earlier.notDone);
    if (!isNotDone || unsettledMs > 0) host.giveUp(name, found === "not-done" ? unsettledMs : 0, cause);
  }

  const intent: StepRecord = {
    name,
    status: "open",
    deadlineMs: nextDeadlineMs(),
    settleMs,
    runs: (earlier?.runs ?? 0) + 1,
  };
  await host.save(intent, earlier ? undefined : options.prepare);
  host.assertOpen();
  host.report("step_started", name);
  const value = await until(intent.deadlineMs, (signal) => options.run(stepKey, signal)).catch((cause) =>
    host.giveUp(name, 0, cause),
  );
  return saveResult(intent, value, "step_done");
}

function jsonOf(name: string, result: unknown): string | undefined {
  try {
    return JSON.stringify(result);
  } catch (cause) {
    throw new IdempotencyError("invalid_step", `The result of ${name} is not JSON. Return plain data.`, { cause });
  }
}

/** The first attempt reads its result back from JSON too, so that every attempt sees the same value. */
function resultOf({ result }: StepRecord): unknown {
  return result === undefined ? undefined : JSON.parse(result);
}

/** Stops waiting at the deadline even if the call ignores its signal. */
async function until<Result>(
  deadlineMs: number,
  call: (signal: AbortSignal) => Result | Promise<Result>,
): Promise<Result> {
  const timeout = (): Error => new DOMException("The step timed out.", "TimeoutError");
  const leftMs = deadlineMs - Date.now();
  // A process that was frozen after writing its intent must not call now: another attempt may have called in its place.
  if (leftMs <= 0) throw timeout();
  const controller = new AbortController();
  let timer: NodeJS.Timeout | undefined;
  const expired = new Promise<never>((_, reject) => {
    timer = setTimeout(
      () => {
        reject(timeout());
        controller.abort(timeout());
      },
      Math.min(leftMs, MAX_TIMEOUT_MS),
    );
  });
  try {
    return await Promise.race([call(controller.signal), expired]);
  } finally {
    clearTimeout(timer);
  }
}
