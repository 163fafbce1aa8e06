// An option that misses what it looks for gives every request the same value. These tests notice that.
import { canonicalHash } from "../fingerprint/canonical-json.ts";

/** What a template makes of a value that was not found, or of an object. */
const TRACES = ["undefined", "null", "NaN", "[object "];

/** The trace of a missing value in `text`, in backticks. One that `request` holds as text came from the request. */
export function missingValueIn(text: string, request?: unknown): string | undefined {
  const trace = TRACES.find((word) => holdsWord(text, word) && !holdsLeaf(request, (leaf) => leaf.includes(word)));
  return trace && `\`${trace.trim()}\``;
}

/** Whether a `fingerprint` found nothing in a payload that has something. A constant, `null` included, is deliberate. */
export function foundNothing(chosen: unknown, input: unknown): boolean {
  if (!isMissing(chosen, input) && !isEmptyPick(chosen, input)) return false;
  const isEmpty = input === undefined || (typeof input === "object" && input !== null && !Object.keys(input).length);
  return !isEmpty;
}

function isMissing(chosen: unknown, input: unknown): boolean {
  if (chosen === undefined || Number.isNaN(chosen)) return true;
  if (typeof chosen === "string") return isOnlyTraces(chosen) && !holdsLeaf(input, (leaf) => leaf === chosen);
  if (!Array.isArray(chosen) && chosen?.constructor?.name !== "Object") return false;
  const members = Object.values(chosen as object);
  return members.length > 0 && members.every((member) => isMissing(member, input));
}

/** A `pick` that finds no member gives an object of its own, with nothing in it. */
function isEmptyPick(chosen: unknown, input: unknown): boolean {
  if (chosen?.constructor?.name !== "Object" || Object.keys(chosen as object).length) return false;
  const parts = new Set([input]);
  for (const part of parts) {
    if (typeof part === "object" && part !== null && !ArrayBuffer.isView(part))
      for (const member of Object.values(part)) parts.add(member);
  }
  return !parts.has(chosen);
}

/** Such as `undefined:undefined`, `{}` or `:`. One optional member that is absent leaves the others to tell payloads apart. */
function isOnlyTraces(text: string): boolean {
  if (text.includes("[object ")) return true;
  return wordsOf(text).every((word) => TRACES.includes(word));
}

function holdsWord(text: string, word: string): boolean {
  if (!text.includes(word)) return false;
  // Null is also a surname.
  if (word === "null" && text.lastIndexOf("@") > text.lastIndexOf(word)) return false;
  return word === "[object " || wordsOf(text).includes(word);
}

function wordsOf(text: string): string[] {
  return text.split(/[^\p{L}\p{N}]+/u).filter(Boolean);
}

function holdsLeaf(value: unknown, isWanted: (leaf: string) => boolean): boolean {
  let isFound = false;
  try {
    canonicalHash(value, (leaf) => {
      isFound ||= typeof leaf === "string" && isWanted(leaf);
    });
  } catch {
    // A function's arguments can hold a cycle. What was seen of them has to do.
  }
  return isFound;
}
