// The scope of stored keys cannot change, so each fact that it leaves out is noted beside it, and a difference is refused.
import { canonicalHash } from "../fingerprint/canonical-json.ts";
import type { KeyRecord } from "../format/record.ts";
import type { Mark } from "./source.ts";

/** 66 bits. A record is billed by the kilobyte. */
const HASH_LENGTH = 11;
/** Most marks of a set, such as a token's organisations, are empty, and need no hash. */
const EMPTY = "-";

export interface HashedMark extends Mark {
  hash: string;
}

/** Hashed, since a claim may be personal. */
export function hashMarks(marks: Mark[]): HashedMark[] {
  return marks
    .filter(({ value }) => value !== undefined)
    .map((mark) => ({ ...mark, hash: mark.value === "" ? EMPTY : hashOf(mark.value) }));
}

function hashOf(value: unknown): string {
  return canonicalHash(value).slice(0, HASH_LENGTH);
}

export function storedMarks(marks: HashedMark[]): KeyRecord["marks"] {
  return marks.length ? Object.fromEntries(marks.map(({ name, hash }) => [name, hash])) : undefined;
}

/** A mark that the record lacks proves nothing: an earlier release may have written it. */
export function differingMark({ marks: stored = {} }: KeyRecord, marks: HashedMark[]): HashedMark | undefined {
  // Release 0.1 hashed an empty value like any other.
  const matches = ({ name, hash }: HashedMark): boolean =>
    stored[name] === hash || (hash === EMPTY && stored[name] === hashOf(""));
  return marks.find((mark) => Object.hasOwn(stored, mark.name) && !matches(mark));
}

export function explainDifference({ fact, option, advice }: Pick<Mark, "fact" | "option" | "advice">): string {
  const cure = option === "operation" ? "`operation` or `resource`" : `\`${option}\``;
  const difference = `This key was used with another ${fact}.`;
  if (!option) return `${difference} Send that payload, or use a new key.`;
  const explanation = `${difference} Use a new key for other work, or set ${cure} to say what tells requests apart.`;
  return advice ? `${explanation} ${advice}` : explanation;
}
