// Remembers a large part of an event as text, which takes no more memory than the request did.
import { randomBytes } from "node:crypto";
import { inspect } from "node:util";
import { forEachTagged } from "../fingerprint/exact-input.ts";

/** Anything deeper may be a cycle. */
const MOST_LEVELS = 200;

/** Gives the function that puts back what `container` holds now. Its members come back as new, equal objects. */
export function snapshotAsText(container: object): () => void {
  const tag = everyLeaf(container, (leaf) => !isOdd(leaf)) ? undefined : randomBytes(6).toString("base64url");
  const text = tag ? withOddNumbers(container, tag) : JSON.stringify(container);
  return () => {
    // The old members go first, so that the heap need not hold both.
    if (Array.isArray(container)) Reflect.set(container, "length", 0);
    for (const name of Object.keys(container)) Reflect.deleteProperty(container, name);
    const before = JSON.parse(text);
    if (tag) restoreOddNumbers(before, tag);
    if (Array.isArray(before)) {
      for (const [at, member] of before.entries()) Reflect.set(container, at, member);
      return;
    }
    // Assigning a member named `__proto__` would set the prototype instead.
    for (const name of Object.keys(before)) {
      Reflect.defineProperty(container, name, Object.getOwnPropertyDescriptor(before, name) as PropertyDescriptor);
    }
  };
}

/** Whether the value comes back the same from its JSON. */
export function isJson(value: unknown): boolean {
  return everyLeaf(value, (leaf) => {
    if (typeof leaf === "number") return !Number.isNaN(leaf);
    return leaf === null || ["string", "boolean", "bigint"].includes(typeof leaf);
  });
}

/** A leaf is anything but an array or a plain object. */
function everyLeaf(value: unknown, holds: (leaf: unknown) => boolean, level = 0): boolean {
  if (typeof value !== "object" || value === null || !(Array.isArray(value) || isPlain(value))) return holds(value);
  if (level > MOST_LEVELS) return false;
  for (const member of Array.isArray(value) ? value : Object.values(value)) {
    if (!everyLeaf(member, holds, level + 1)) return false;
  }
  return true;
}

/** A request's JSON can give these numbers, and `JSON.stringify` cannot write them. */
function isOdd(value: unknown): boolean {
  return typeof value === "bigint" || value === Infinity || value === -Infinity || Object.is(value, -0);
}

/** Writes each odd number as a string that begins with `tag`. */
function withOddNumbers(container: object, tag: string): string {
  return JSON.stringify(container, (_name, value) => (isOdd(value) ? tag + inspect(value) : value));
}

function restoreOddNumbers(container: object, tag: string): void {
  forEachTagged(container, tag, (holder, name, numeral) => {
    holder[name] = numeral.endsWith("n") ? BigInt(numeral.slice(0, -1)) : Number(numeral);
  });
}

/** An instance of a class may be a connection or a cache, which must not be turned back. */
export function isPlain(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  return !prototype || !Object.getPrototypeOf(prototype);
}
