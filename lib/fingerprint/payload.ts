import { sha256 } from "../base/hash.ts";
import { canonicalHash, invalidJson, type Visit } from "./canonical-json.ts";
import { lazily, parseExactly } from "./exact-input.ts";
import { exactIfRounded, literalAt, type Marks, parseJson } from "./exact-numbers.ts";

/** What a request asked for, and the hashes by which a retry is recognised. */
export interface Payload {
  /** Parsed, but not validated. */
  input: unknown;
  /** Given where parsing has rounded a number in `input`. The handler gets this instead. */
  exactInput?: (() => unknown) | undefined;
  /** Of the request as received. It does not depend on any option, so it survives a deploy. */
  requestHash: string;
  /** The fingerprint when there is neither a `schema` nor a `fingerprint` option. */
  wholeFingerprint(): string;
  /** The fingerprint of what those options made of the input; `undefined` if part of that cannot be read. */
  fingerprintOf(chosen: unknown): string | undefined;
  /** What tells apart the bytes that were not UTF-8, all of which `input` shows as U+FFFD. */
  lost?: unknown;
  /** Added to a schema's complaint. */
  hint?: string;
}

/** What counts beside the body: on HTTP, the method and the query. */
export type Envelope = Record<string, unknown>;

/** For a payload that arrives already parsed. */
export function valuePayload(input: unknown, envelope: Envelope = {}): Payload {
  return hashedPayload(input, envelope, fingerprint(envelope, input));
}

/** For a payload that counts by its bytes, unless an option reads its `input`. */
export function bytesPayload(bytes: string | Uint8Array, input: unknown, envelope: Envelope = {}): Payload {
  const head = `${JSON.stringify(envelope)}\n`;
  const hash = sha256(typeof bytes === "string" ? head + bytes : Buffer.concat([Buffer.from(head), bytes]));
  return hashedPayload(input, envelope, hash);
}

export function jsonPayload(text: string, envelope: Envelope = {}): Payload {
  const [input, marks, isAnyUnsafe] = parseJson(text);

  function spellKept(chosen: unknown, all: Marks): string[] | undefined {
    const kept = all.map(whereKept(chosen));
    return kept.some(Boolean) ? [...spell(text, kept, placesAmongEquals(input, kept.length))].sort() : undefined;
  }

  function whereKept(chosen: unknown): (mark: number) => number {
    const isKept = keptIn(chosen);
    return (mark) => (mark && isKept(Number(literalAt(text, mark))) ? mark : 0);
  }

  return {
    input,
    exactInput: marks || isAnyUnsafe ? lazily(() => parseExactly(text)) : undefined,
    requestHash: bytesPayload(text, input, envelope).requestHash,
    wholeFingerprint: () => fingerprint(envelope, input, marks && spell(text, marks)),
    fingerprintOf: (chosen) => chosenFingerprint(envelope, chosen, marks && spellKept(chosen, marks)),
  };
}

/** The true value of each marked number, after its place. One at a time, since a body can hold a million. */
function* spell(text: string, marked: Marks, places?: Int32Array): Generator<string> {
  for (const [position, mark] of marked.entries()) {
    if (mark)
      yield `${places ? places[position] : position}:${mark < 0 ? "-" : ""}${exactIfRounded(literalAt(text, mark))}`;
  }
}

/** A body parser ran first, and has already rounded 9007199254740993 to its neighbour. */
export function parsedPayload(input: unknown, envelope: Envelope): Payload {
  const rounded: number[] = [];
  const requestHash = fingerprint(envelope, input, undefined, (leaf) => {
    if (typeof leaf === "number" && Math.abs(leaf) > Number.MAX_SAFE_INTEGER) rounded.push(leaf);
  });
  function refuse(): never {
    throw invalidJson("A number is too large to survive the body parser. Send it as a string.");
  }
  return {
    input,
    requestHash,
    wholeFingerprint: () => (rounded.length ? refuse() : requestHash),
    fingerprintOf: (chosen) =>
      rounded.length && rounded.some(keptIn(chosen)) ? refuse() : chosenFingerprint(envelope, chosen),
  };
}

function hashedPayload(input: unknown, envelope: Envelope, requestHash: string): Payload {
  return {
    input,
    requestHash,
    wholeFingerprint: () => requestHash,
    fingerprintOf: (chosen) => chosenFingerprint(envelope, chosen),
  };
}

function fingerprint(envelope: Envelope, input: unknown, exact?: Iterable<string>, visit?: Visit): string {
  return canonicalHash({ input, exact, ...envelope }, visit, -1);
}

/** An object that keeps its value in private fields would make every payload match. */
function chosenFingerprint(envelope: Envelope, chosen: unknown, exact?: string[]): string | undefined {
  let isOpaque = false;
  const hash = fingerprint(envelope, chosen, exact, (leaf) => {
    if (leaf && typeof leaf === "object") isOpaque = true;
  });
  return isOpaque ? undefined : hash;
}

/**
 * Tells whether a rounded number's digits show in what was chosen: as a number, as a bigint, or within text.
 * One that the options dropped, such as a timestamp in nanoseconds, must not count.
 */
function keptIn(chosen: unknown): (parsed: number) => boolean {
  const digitsOf = (value: unknown): string[] => `${value}`.match(/\d+/g) ?? [];
  const shown = new Set<string>();
  canonicalHash(chosen, (leaf) => {
    for (const digits of digitsOf(leaf)) shown.add(digits);
  });
  const shows = (value: unknown): boolean => digitsOf(value).every((digits) => shown.has(digits));
  return (parsed) => shows(parsed) || (Number.isInteger(parsed) && shows(BigInt(parsed)));
}

/** Places each number only among those that parse to the same double, so that dropping or sorting others moves none. */
function placesAmongEquals(input: unknown, count: number): Int32Array {
  const seen = new Map<unknown, number>();
  const places = new Int32Array(count);
  let position = 0;
  canonicalHash(input, (leaf) => {
    if (typeof leaf !== "number") return;
    const place = seen.get(leaf) ?? 0;
    places[position++] = place;
    seen.set(leaf, place + 1);
  });
  // A `fingerprint` that deletes members leaves fewer numbers.
  return places.subarray(0, position);
}
