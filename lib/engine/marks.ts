// The scope of stored keys cannot change, so each fact that it leaves out is noted beside it, and a difference is refused.
import { canonicalHash } from "../fingerprint/canonical-json.ts";
import type { KeyRecord } from "../format/record.ts";
import type { Mark } from "./source.ts";

/** 66 bits. A record is billed by the kilobyte. */
const HASH_LENGTH = 11;

export interface HashedMark extends Mark {
  hash: string;
}

/** Hashed, since a claim may be personal. */
export function hashMarks(marks: Mark[]): HashedMark[] {
  return marks
    .filter(({ value }) => value !== undefined)
    .map((mark) => ({ ...mark, hash: mark.value === "" ? "-" : canonicalHash(mark.value).slice(0, HASH_LENGTH) }));
}

export function storedMarks(marks: HashedMark[]): KeyRecord["marks"] {
  return marks.length ? Object.fromEntries(marks.map(({ name, hash }) => [name, hash])) : undefined;
}

/** A mark that the record lacks proves nothing: an earlier release may have written it. */
export function differingMark({ marks: stored = {} }: KeyRecord, marks: HashedMark[]): HashedMark | undefined {
  return marks.find(({ name, hash }) => Object.hasOwn(stored, name) && stored[name] !== hash);
}

export function explainDifference({ fact, option }: Pick<Mark, "fact" | "option">): string {
  const cure = option === "operation" ? "`operation` or `resource`" : `\`${option}\``;
  const difference = `This key was used with another ${fact}.`;
  return option
    ? `${difference} Use a new key for other work, or set ${cure} to say what tells requests apart.`
    : `${difference} Send that payload, or use a new key.`;
}
