import { IdempotencyError } from "../base/errors.ts";
import { MAX_DEPTH, tooDeep } from "./canonical-json.ts";

/** A number that `JSON.parse` changed, with the value that the text gave. */
export interface RoundedNumber {
  /** Its place among the payload's numbers, in canonical order. */
  position: number;
  parsed: number;
  exact: string;
}

const NUMBER_TAIL = /[\d.eE+-]*/y;

/** `JSON.parse`, with a limit on nesting, and without losing the digits that tell two large numbers apart. */
export function parseJson(text: string): { value: unknown; rounded: RoundedNumber[] } {
  const longNumbers = scanJson(text);
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    // The parser's own message quotes the body, which must not reach a log.
    const position = / at position \d+/.exec(`${error}`) ?? "";
    throw new IdempotencyError("invalid_json", `The body is not valid JSON${position}.`);
  }
  return { value, rounded: longNumbers.length ? findRounded(text, value, longNumbers) : [] };
}

/** Refuses deep nesting before the parser builds it. Returns where each number starts that a double may not hold. */
export function scanJson(text: string, maxDepth: number = MAX_DEPTH): number[] {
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
  const longNumbers: number[] = [];
  let depth = 0;
  for (let at = 0; at < text.length; at++) {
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
      const hasExponent = (code | CASE_BIT) === LETTER_E;
      if (hasExponent || at - start > 15) {
        longNumbers.push(start);
        at = numberEnd(text, at);
      }
      at--;
    } else if ((code | CASE_BIT) === OPEN_BRACE) {
      if (++depth > maxDepth) throw tooDeep(maxDepth);
    } else if ((code | CASE_BIT) === CLOSE_BRACE) depth--;
  }
  return longNumbers;
}

function numberEnd(text: string, from: number): number {
  NUMBER_TAIL.lastIndex = from;
  NUMBER_TAIL.test(text);
  return NUMBER_TAIL.lastIndex;
}

/** Parses the text again with each rounded number as a string, and compares the two trees. */
function findRounded(text: string, value: unknown, longNumbers: number[]): RoundedNumber[] {
  const pieces: string[] = [];
  let copiedTo = 0;
  for (const digitsStart of longNumbers) {
    const end = numberEnd(text, digitsStart);
    const exact = exactIfRounded(text.slice(digitsStart, end));
    if (!exact) continue;
    const sign = text[digitsStart - 1] === "-" ? "-" : "";
    pieces.push(`${text.slice(copiedTo, digitsStart - sign.length)}"${sign}${exact}"`);
    copiedTo = end;
  }
  const rounded: RoundedNumber[] = [];
  let position = 0;
  function compare(parsed: unknown, twin: unknown): void {
    if (typeof parsed === "number") {
      if (typeof twin === "string") rounded.push({ position, parsed, exact: twin });
      position++;
    } else if (Array.isArray(parsed)) {
      for (let at = 0; at < parsed.length; at++) compare(parsed[at], (twin as unknown[])[at]);
    } else if (parsed && typeof parsed === "object") {
      for (const name of Object.keys(parsed).sort()) {
        compare(Reflect.get(parsed, name), Reflect.get(twin as object, name));
      }
    }
  }
  if (pieces.length) compare(value, JSON.parse(pieces.join("") + text.slice(copiedTo)));
  return rounded;
}

/** As in RFC 8785, a fraction of up to 17 digits is a way to write a double: 0.10000000000000001 is 0.1. */
function exactIfRounded(literal: string): string | undefined {
  const parsed = Number(literal);
  const [digits, exponent] = decimal(literal);
  const isDouble = digits.length <= 17 && exponent < 0 && parsed > 1e-307 && parsed < Number.MAX_SAFE_INTEGER;
  const exact = `${digits}e${exponent}`;
  return isDouble || (Number.isFinite(parsed) && exact === decimal(`${parsed}`).join("e")) ? undefined : exact;
}

/** One spelling for each value: significant digits, and a power of ten. */
function decimal(literal: string): [digits: string, exponent: number] {
  const [mantissa = "", power = 0] = literal.split(/e/i);
  const [whole = "", fraction = ""] = mantissa.split(".");
  const digits = (whole + fraction).replace(/^0+/, "");
  let length = digits.length;
  while (digits[length - 1] === "0") length--;
  const exponent = length ? Number(power) - fraction.length + digits.length - length : 0;
  if (!Number.isSafeInteger(exponent)) {
    throw new IdempotencyError("invalid_json", "A number's exponent is out of range.");
  }
  return [digits.slice(0, length), exponent];
}
