import { randomUUID } from "node:crypto";
import type { Untyped } from "../base/checks.ts";
import { invalidOptions } from "../base/checks.ts";
import { IdempotencyError } from "../base/errors.ts";
import type { Scope } from "../base/key.ts";
import { checkKey, KEYLESS } from "../base/key.ts";
import type { Settings } from "./options.ts";
import type { Marks, Source } from "./source.ts";

/** What text becomes of a value that was not found, or of an object. */
const NOT_A_NAME = /\b(undefined|NaN)\b|\[object /;

interface Scoped {
  scope: Scope;
  isKeyless: boolean;
  isDisabled: boolean;
  marks: Marks;
  /** Warnings. */
  doubts: (string | false | undefined)[];
}

/** Each part of the scope comes from its option, or else from the source. */
export function scopeFor(settings: Settings, source: Source, operation: string, input: unknown): Scoped {
  const { event } = source;
  const isDisabled = process.env.IDEMPOTENCY_DISABLED === "true";
  const marks: Marks = {};
  const doubts: Scoped["doubts"] = [];
  // An option that is set has decided what counts.
  for (const name in source.marks) {
    const value = source.marks[name];
    if (value !== undefined && !settings[name.split(" ")[0] as keyof Settings]) marks[name] = value;
  }

  /** An option that misses its mark gives every request the same text. What it should have found is then noted. */
  function ask(option: "key" | "tenant" | "resource", otherwise: unknown): unknown {
    const found: Untyped = settings[option]?.(event, input ?? {});
    if (found?.then && option !== "tenant") throw invalidOptions(`\`${option}\` cannot be async.`);
    if (found == null ? otherwise : NOT_A_NAME.test(`${found}`)) {
      marks[option] = found && typeof found === "object" ? found : otherwise;
      doubts.push(`\`${option}\` found nothing, or an object. Make it return text.`);
    }
    return found;
  }

  const key = checkKey(settings.key ? ask("key", undefined) : source.key(input), source.maxKeyLength ?? 4096);
  const isKeyless = !key || isDisabled;
  if (!key && (settings.required ?? true) && !isDisabled) {
    const hint = settings.key ? "The `key` option found none." : source.keyHint;
    throw new IdempotencyError("missing_idempotency_key", `The request has no idempotency key. ${hint}`);
  }

  let tenant: unknown;
  try {
    tenant = settings.tenant ? ask("tenant", source.tenant) || undefined : source.tenant;
  } catch (error) {
    // The option may count on a login, and this may be the login.
    if (!isKeyless) throw error;
  }
  // Anything but text or a number, such as a promise, would put every caller under one tenant.
  if (!/string|number/.test(typeof tenant)) {
    const message = "The request has no tenant. Add an authorizer, or pass a `tenant` option that returns text.";
    if (!isKeyless) throw new IdempotencyError("missing_tenant", message);
    tenant = "";
  }
  doubts.push(!settings.tenant && !isKeyless && source.tenantDoubt);
  const resource = `${(settings.resource ? ask("resource", source.resource) : source.resource) ?? ""}`;
  // Requests without a key must never share a record.
  return {
    scope: { tenant: `${tenant}`, operation, resource, key: key ?? KEYLESS + randomUUID() },
    isKeyless,
    isDisabled,
    marks,
    doubts,
  };
}
