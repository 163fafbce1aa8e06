import type { Untyped } from "../base/checks.ts";
import { checkChoice, mustBe } from "../base/checks.ts";
import type { IdempotencyOptions, Settings } from "../engine/options.ts";
import { settingsFrom } from "../engine/options.ts";
/** Checks the options that only an event source reads, beside the engine's. */
export function adapterSettings(options: IdempotencyOptions<Untyped, Untyped>, own?: string[]): Settings {
  checkChoice("mismatchStatus", options.mismatchStatus, [409, 422]);
  // A resumer must be able to call the handler with nothing but an event.
  if (options.resumable && !own?.includes("resumable"))
    throw mustBe("resumable", "on a Lambda's handler: use `idempotent`, or the Middy middleware");
  return settingsFrom(options, own);
}
