import type { Untyped } from "../base/checks.ts";
import { checkChoice } from "../base/checks.ts";
import type { IdempotencyOptions, Settings } from "../engine/options.ts";
import { settingsFrom } from "../engine/options.ts";
/** Checks the options that only an event source reads, beside the engine's. */
export function adapterSettings(options: IdempotencyOptions<Untyped, Untyped>, own?: string[]): Settings {
  checkChoice("mismatchStatus", options.mismatchStatus, [409, 422]);
  return settingsFrom(options, own);
}
