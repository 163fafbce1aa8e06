// An option that misses what it looks for gives every request the same value. These tests notice that.
import { canonicalHash } from "../fingerprint/canonical-json.ts";

/** What a template makes of a value that was not found, or of an object. */
const TRACES = ["undefined", "null", "NaN", "[object "];

/** The trace of a missing value in `text`, in backticks. One that `request` holds as text came from the request. */
export function missingValueIn(text: string, request?: unknown): string | undefined {
  const trace = TRACES.find((word) => holdsWord(text, word) && !holdsText(request, word));
  return trace && `\`${trace.trim()}\``;
}

/** Whether a `fingerprint` found nothing in a payload that has something. A constant, `null` included, is deliberate. */
export function foundNothing(chosen: unknown, input: unknown): boolean {
  if (!isMissing(chosen, input)) return false;
  const isEmpty = input === undefined || (typeof input === "object" && input !== null && !Object.keys(input).length);
  return !isEmpty;
}

function isMissing(chosen: unknown, input: unknown): boolean {
  if (chosen === undefined || Number.isNaN(chosen)) return true;
  if (typeof chosen === "string") return isOnlyTraces(chosen) && missingValueIn(chosen, input) !== undefined;
  if (!Array.isArray(chosen) && chosen?.constructor?.name !== "Object") return false;
  const members = Object.values(chosen as object);
  return members.length > 0 && members.every((member) => isMissing(member, input));
}

/** Such as `undefined:undefined`. One optional member that is absent leaves the others to tell payloads apart. */
function isOnlyTraces(text: string): boolean {
  if (text.includes("[object ")) return true;
  return wordsOf(text).every((word) => word === "undefined" || word === "NaN");
}

function holdsWord(text: string, word: string): boolean {
  if (!text.includes(word)) return false;
  return word === "[object " || wordsOf(text).includes(word);
}

function wordsOf(text: string): string[] {
  return text.split(/[^\p{L}\p{N}]+/u).filter(Boolean);
}

function holdsText(value: unknown, word: string): boolean {
  let isFound = false;
  try {
    canonicalHash(value, (leaf) => {
      isFound ||= typeof leaf === "string" && leaf.includes(word);
    });
  } catch {
    // A function's arguments can hold a cycle. What was seen of them has to do.
  }
  return isFound;
}
