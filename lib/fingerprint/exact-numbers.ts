import { canonicalHash, invalidJson, MAX_DEPTH, tooDeep } from "./canonical-json.ts";

/**
 * One entry for each number of a payload, in canonical order. It is 0 unless `JSON.parse` changed the number.
 * Then it is where the digits start in the text, counted from 1, with the number's sign.
 */
export type Marks = Int32Array;

const NUMBER = /[\d.eE+-]*/y;
const PIECES_IN_A_CHUNK = 4096;

/** `JSON.parse`, with a limit on nesting, and without losing the digits that tell two large numbers apart. */
export function parseJson(text: string): [value: unknown, marks: Marks | undefined, isAnyUnsafe: boolean] {
  let isAnyRounded: unknown;
  let isAnyUnsafe = false;
  scanJson(text, MAX_DEPTH, (_start, _end, long) => {
    if (!long) return;
    isAnyRounded ||= exactIfRounded(long);
    isAnyUnsafe ||= isUnsafeInteger(long);
  });
  // First, so that its tree is garbage by the time that the payload's is built.
  const marks = isAnyRounded ? markRounded(text) : undefined;
  try {
    return [JSON.parse(text), marks, isAnyUnsafe];
  } catch (error) {
    // The parser's own message quotes the body, which must not reach a log.
    throw invalidJson(`The body is not valid JSON${/ at position \d+/.exec(`${error}`) ?? ""}.`);
  }
}

/** Refuses deep nesting before the parser builds it. `long` is a number's digits, if a double may not hold them. */
export function scanJson(
  text: string,
  maxDepth: number,
  onNumber?: (start: number, end: number, long: string) => void,
): void {
  // Local, so that they stay constants in a bundle. `[` and `{`, like `]` and `}` or `E` and `e`, differ in one bit.
  const QUOTE = 34,
    DOT = 46,
    ZERO = 48,
    NINE = 57,
    OPEN_BRACE = 123,
    CLOSE_BRACE = 125,
    BACKSLASH = 92,
    LETTER_E = 101,
    CASE_BIT = 32;
  for (let at = 0, depth = 0; at < text.length; at++) {
    let code = text.charCodeAt(at);
    if (code === QUOTE) {
      do {
        at += code === BACKSLASH ? 2 : 1;
        code = text.charCodeAt(at);
      } while (code !== QUOTE && at < text.length);
    } else if (code >= ZERO && code <= NINE) {
      const start = at;
      do code = text.charCodeAt(++at);
      while ((code >= ZERO && code <= NINE) || code === DOT);
      const long = (code | CASE_BIT) === LETTER_E || at - start > 15 ? literalAt(text, start + 1) : "";
      if (long) at = start + long.length;
      onNumber?.(start, at, long);
      at--;
    } else if ((code | CASE_BIT) === OPEN_BRACE) {
      if (++depth > maxDepth) throw tooDeep(maxDepth);
    } else if ((code | CASE_BIT) === CLOSE_BRACE) depth--;
  }
}

/** The marked number as it was written, without its sign. */
export function literalAt(text: string, mark: number): string {
  NUMBER.lastIndex = Math.abs(mark) - 1;
  return `${NUMBER.exec(text)}`;
}

/** Parses a twin of the text, which has each number's mark in place of its digits. */
function markRounded(text: string): Marks | undefined {
  const pieces: string[] = [];
  let twin = "";
  let copiedTo = 0;
  let count = 0;
  scanJson(text, MAX_DEPTH, (start, end, long) => {
    pieces.push(text.slice(copiedTo, start) + (long && exactIfRounded(long) ? start + 1 : 0));
    copiedTo = end;
    // A million short strings would take many times the memory of their text.
    if (++count % PIECES_IN_A_CHUNK === 0) twin += pieces.splice(0).join("");
  });
  const marks = new Int32Array(count);
  let position = 0;
  try {
    canonicalHash(JSON.parse(twin + pieces.join("") + text.slice(copiedTo)), (leaf) => {
      if (typeof leaf === "number") marks[position++] = leaf;
    });
  } catch {
    // The text itself fails next, and at its own position.
  }
  // A member may have been replaced by a later one of the same name.
  return marks.some(Boolean) ? marks : undefined;
}

/** As in RFC 8785, a fraction of up to 17 digits is a way to write a double: 0.10000000000000001 is 0.1. */
export function exactIfRounded(literal: string): string | undefined {
  const parsed = Number(literal);
  const [digits, exponent] = decimal(literal);
  const isDouble = digits.length <= 17 && exponent < 0 && parsed > 1e-307 && parsed < Number.MAX_SAFE_INTEGER;
  const exact = `${digits}e${exponent}`;
  return isDouble || (parsed < Infinity && exact === decimal(`${parsed}`).join("e")) ? undefined : exact;
}

/** Some of these print as they were written. They count all the same, so that a list of ids has one type. */
export function isUnsafeInteger(literal: string): boolean {
  return Number(literal) > Number.MAX_SAFE_INTEGER && /^\d+$/.test(literal);
}

/** One spelling for each value: significant digits, and a power of ten. */
export function decimal(literal: string): [digits: string, exponent: number] {
  const [, whole = "", fraction = "", power] = /(\d*)\.?(\d*)e?(.*)/i.exec(literal) as string[];
  const digits = (whole + fraction).replace(/^0+/, "");
  let length = digits.length;
  while (digits[length - 1] === "0") length--;
  const exponent = length && Number(power) - fraction.length + digits.length - length;
  if (Math.abs(exponent) > Number.MAX_SAFE_INTEGER) throw invalidJson("A number's exponent is out of range.");
  return [digits.slice(0, length), exponent];
}
