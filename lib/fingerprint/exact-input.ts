// `JSON.parse` turns 9007199254740993 into its neighbour. A handler must get the number that was sent, or an error.
import { randomUUID } from "node:crypto";
import { invalidJson, MAX_DEPTH } from "./canonical-json.ts";
import { decimal, exactIfRounded, isUnsafeInteger, scanJson } from "./exact-numbers.ts";

/** Making a bigint takes time that grows faster than its length. */
const MOST_DIGITS = 1000;

/** The numbers in a JSON text that a double cannot hold, as they are written. */
export function roundedNumbersIn(text: string): string[] {
  const literals: string[] = [];
  scanJson(text, Infinity, (_start, _end, long) => {
    if (isPastDouble(long)) literals.push(long);
  });
  return literals;
}

/** A whole number that a double cannot hold becomes a bigint. Any other such number throws when it is read. */
export function parseExactly(text: string, maxDepth: number = MAX_DEPTH): unknown {
  // No sender can know this, so no string of theirs passes for a number.
  const tag = randomUUID();
  let tagged = "";
  let copiedTo = 0;
  scanJson(text, maxDepth, (start, end, long) => {
    if (!isPastDouble(long)) return;
    const signAt = text[start - 1] === "-" ? start - 1 : start;
    tagged += `${text.slice(copiedTo, signAt)}"${tag}${text.slice(signAt, end)}"`;
    copiedTo = end;
  });

  const unreadable: [holder: object, name: string][] = [];
  const root = JSON.parse(`{"value":${tagged}${text.slice(copiedTo)}}`, function (this: object, name, value) {
    if (typeof value !== "string" || !value.startsWith(tag)) return value;
    const isNegative = value[tag.length] === "-";
    const [digits, exponent] = decimal(value.slice(tag.length + Number(isNegative)));
    if (exponent >= 0 && digits.length + exponent <= MOST_DIGITS) {
      return BigInt(`${isNegative ? "-" : ""}${digits}${"0".repeat(exponent)}`);
    }
    unreadable.push([this, name]);
    return null;
  });
  for (const [holder, name] of unreadable) Object.defineProperty(holder, name, { get: refuseToRound });
  return root.value;
}

function isPastDouble(long: string): boolean {
  return Boolean(long) && (isUnsafeInteger(long) || exactIfRounded(long) !== undefined);
}

function refuseToRound(): never {
  throw invalidJson("A number has more digits than JavaScript can hold. Send it as a string.");
}

export function lazily<Value>(make: () => Value): () => Value {
  let made: { value: Value } | undefined;
  return () => {
    made ??= { value: make() };
    return made.value;
  };
}
