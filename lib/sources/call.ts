import { randomUUID } from "node:crypto";
import { invalidOptions, type Untyped } from "../base/checks.ts";
import type { Settings } from "../engine/options.ts";
import type { Source } from "../engine/source.ts";
import { MAX_DEPTH } from "../fingerprint/canonical-json.ts";
import { type Payload, valuePayload } from "../fingerprint/payload.ts";
import { respondOffHttp } from "./messages/source.ts";

/** A call of a function. Whatever its arguments look like, they are never taken for an HTTP request or a message. */
export function callSource(event: unknown, args: unknown[], settings: Settings): Source {
  // `f(a)` and `f(a, undefined)` are one call.
  const input = args.slice(0, args.findLastIndex((arg) => arg !== undefined) + 1);
  return {
    event,
    payload: () => payloadOf(input),
    key: () => undefined,
    keyHint: "",
    tenant: "",
    isCall: true,
    respond: (outcome) => respondOffHttp(outcome, settings),
  };
}

function payloadOf(input: unknown[]): Payload {
  const at = input.findIndex((arg) => !isComparable(arg, []));
  if (at < 0) return valuePayload(input);
  const refuse = (): never => {
    throw invalidOptions(
      `Argument ${at + 1} cannot be compared with a retry's: it holds a stream, a cycle or only private fields. Pass a \`fingerprint\` that picks what must match.`,
    );
  };
  const { fingerprintOf } = valuePayload(undefined);
  return {
    input,
    // A retry may match this hash whatever the `fingerprint` says, so it must match nothing.
    requestHash: randomUUID(),
    wholeFingerprint: refuse,
    fingerprintOf: (chosen) => (isComparable(chosen, []) ? fingerprintOf(chosen) : refuse()),
  };
}

/** Whether a hash would see all of a value, and leave it as it was. */
function isComparable(value: Untyped, parents: object[]): boolean {
  if (typeof value !== "object" || value === null || value instanceof Uint8Array) return typeof value !== "symbol";
  if (parents.includes(value) || parents.length >= MAX_DEPTH - 1) return false;
  if (Symbol.asyncIterator in value || (Symbol.iterator in value && "next" in value)) return false;
  const within = [...parents, value];
  const all = (members: unknown[]): boolean => members.every((member) => isComparable(member, within));
  if (typeof value.toJSON === "function") return all([value.toJSON()]);
  if (Symbol.iterator in value) return all([...value]);
  const members = Object.values(value);
  return members.length ? all(members) : (value.constructor?.name ?? "Object") === "Object";
}
