import { IdempotencyError } from "../base/errors.ts";
import { sha256 } from "../base/hash.ts";
import { canonicalHash, type Visit } from "./canonical-json.ts";
import { parseJson, type RoundedNumber } from "./exact-numbers.ts";

/** What a request asked for, and the hashes by which a retry is recognised. */
export interface Payload {
  /** Parsed, but not validated. */
  input: unknown;
  /** Of the request as received. It does not depend on any option, so it survives a deploy. */
  requestHash: string;
  /** The fingerprint when there is neither a `schema` nor a `fingerprint` option. */
  wholeFingerprint(): string;
  /** The fingerprint of what those options made of the input; `undefined` if part of that cannot be read. */
  fingerprintOf(chosen: unknown): string | undefined;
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
  return hashedPayload(input, envelope, hashAsReceived(envelope, bytes));
}

export function jsonPayload(text: string, envelope: Envelope = {}): Payload {
  const { value: input, rounded } = parseJson(text);
  return {
    input,
    requestHash: hashAsReceived(envelope, text),
    wholeFingerprint: () => fingerprint(envelope, input, rounded.map(spelling)),
    fingerprintOf: (chosen) => chosenFingerprint(envelope, chosen, amongEquals(input, keptIn(chosen, rounded))),
  };
}

/** A body parser ran first, and has already rounded 9007199254740993 to its neighbour. */
export function parsedPayload(input: unknown, envelope: Envelope): Payload {
  const rounded: { parsed: number }[] = [];
  const requestHash = fingerprint(envelope, input, [], (leaf) => {
    if (typeof leaf === "number" && Math.abs(leaf) > Number.MAX_SAFE_INTEGER) rounded.push({ parsed: leaf });
  });
  function refuse(): never {
    throw new IdempotencyError(
      "invalid_json",
      "A number is too large to survive the body parser. Send it as a string.",
    );
  }
  return {
    input,
    requestHash,
    wholeFingerprint: () => (rounded.length ? refuse() : requestHash),
    fingerprintOf: (chosen) => (keptIn(chosen, rounded).length ? refuse() : chosenFingerprint(envelope, chosen)),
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

function fingerprint(envelope: Envelope, input: unknown, exact: string[] = [], visit?: Visit): string {
  return canonicalHash({ input, exact: exact.length ? exact : undefined, ...envelope }, -1, visit);
}

/** An object that keeps its value in private fields would make every payload match. */
function chosenFingerprint(envelope: Envelope, chosen: unknown, exact?: string[]): string | undefined {
  let isOpaque = false;
  const hash = fingerprint(envelope, chosen, exact, (leaf) => {
    if (leaf && typeof leaf === "object") isOpaque = true;
  });
  return isOpaque ? undefined : hash;
}

function hashAsReceived(envelope: Envelope, bytes: string | Uint8Array): string {
  const head = `${JSON.stringify(envelope)}\n`;
  return sha256(typeof bytes === "string" ? head + bytes : Buffer.concat([Buffer.from(head), bytes]));
}

/**
 * The rounded numbers whose digits show in what was chosen: as a number, as a bigint, or within text.
 * One that the options dropped, such as a timestamp in nanoseconds, must not count.
 */
function keptIn<Rounded extends { parsed: number }>(chosen: unknown, rounded: Rounded[]): Rounded[] {
  if (!rounded.length) return [];
  const digitsOf = (value: unknown): string[] => `${value}`.match(/\d+/g) ?? [];
  const shown = new Set<string>();
  canonicalHash(chosen, 0, (leaf) => {
    for (const digits of digitsOf(leaf)) shown.add(digits);
  });
  const shows = (value: unknown): boolean => digitsOf(value).every((digits) => shown.has(digits));
  return rounded.filter(({ parsed }) => shows(parsed) || (Number.isInteger(parsed) && shows(BigInt(parsed))));
}

/** Places each only among the numbers that parse to the same double, so that dropping or sorting others moves none. */
function amongEquals(input: unknown, rounded: RoundedNumber[]): string[] {
  if (!rounded.length) return [];
  const seen = new Map<unknown, number>();
  const places: number[] = [];
  canonicalHash(input, 0, (leaf) => {
    if (typeof leaf !== "number") return;
    const place = seen.get(leaf) ?? 0;
    places.push(place);
    seen.set(leaf, place + 1);
  });
  return rounded.map((number) => spelling({ ...number, position: places[number.position] as number })).sort();
}

function spelling({ position, exact }: RoundedNumber): string {
  return `${position}:${exact}`;
}
