import { createHash, type Hash } from "node:crypto";
import type { Untyped } from "../base/checks.ts";
import { IdempotencyError } from "../base/errors.ts";
import { sha256 } from "../base/hash.ts";

export const MAX_DEPTH = 128;

const FLUSH_LENGTH = 16_384;
/** These bound what callers can make this process remember. A larger object's names are quoted as they are written. */
const MOST_SHAPES = 128;
const MOST_SHAPE_MEMBERS = 100;
const MOST_NAME_LENGTH = 64;

/** An object's member names as found, then sorted, then as they are written. */
type Shape = [found: string[], sorted: string[], labels: string[]];

// Objects in an array, and requests to one handler, nearly always have the same members.
// Sorting and quoting their names once is most of this file's speed.
const shapes = new Map<string | undefined, Shape>();

export function invalidJson(reason: string): IdempotencyError {
  return new IdempotencyError("invalid_json", reason);
}

export function tooDeep(maxDepth: number = MAX_DEPTH): IdempotencyError {
  return invalidJson(`The payload is nested deeper than ${maxDepth} levels.`);
}

/** Given each scalar in canonical order, and each object of a class that shows no members. */
export type Visit = (leaf: unknown) => void;

/**
 * SHA-256 of a value's RFC 8785 form. The text is hashed piece by piece, so a large payload is never held twice.
 * What a schema can produce and JSON cannot hold (bigint, bytes, an iterable, NaN) gets a spelling of its own.
 * `rootDepth` is -1 for a value that wraps the payload.
 */
export function canonicalHash(root: unknown, visit?: Visit, rootDepth = 0): string {
  let hash: Hash | undefined;

  /** Returns the text that is not hashed yet. */
  function append(text: string, value: Untyped, depth: number): string {
    if (text.length > FLUSH_LENGTH) {
      hash = (hash ?? createHash("sha256")).update(text);
      text = "";
    }
    if (typeof value !== "object" || !value) {
      visit?.(value);
      return text + (typeof value === "string" ? quote(value) : `${value ?? null}`);
    }
    if (depth++ >= MAX_DEPTH) throw tooDeep();

    let written = 0;
    let isList = Array.isArray(value);
    if (!isList && value.constructor !== Object) {
      if (value instanceof Uint8Array) return `${text}bytes(${sha256(value)})`;
      if (typeof value.toJSON === "function") return append(text, value.toJSON(), depth);
      isList = Symbol.iterator in value;
      // By name, since another realm has an `Object` of its own.
      if (!isList && !Object.keys(value).length && (value.constructor?.name ?? "Object") !== "Object") visit?.(value);
    }
    if (isList) {
      for (const item of value) text = append(text + (written++ ? "," : "["), item, depth);
      return text + (written ? "]" : "[]");
    }
    const [, sorted, labels] = shapeOf(Object.keys(value));
    for (let at = 0; at < sorted.length; at++) {
      const name = sorted[at] as string;
      const member = value[name];
      if (member === undefined) continue;
      // The shape's label has a comma unless it is the first, which is wrong after leading members were left out.
      text = append(text + (((written || !at) && labels[at]) || label(name, written)), member, depth);
      written++;
    }
    return text + (written ? "}" : "{}");
  }

  const rest = append("", root, rootDepth);
  return hash?.update(rest).digest("base64url") ?? sha256(rest);
}

function shapeOf(found: string[]): Shape {
  const known = shapes.get(found[0]);
  if (known?.[0].length === found.length && known[0].every((name, at) => name === found[at])) return known;
  const isSmall = found.length <= MOST_SHAPE_MEMBERS && found.every((name) => name.length <= MOST_NAME_LENGTH);
  const sorted = found.toSorted();
  const shape: Shape = [found, sorted, isSmall ? sorted.map(label) : []];
  if (shapes.size >= MOST_SHAPES) shapes.clear();
  if (isSmall) shapes.set(found[0], shape);
  return shape;
}

function label(name: string, position: number): string {
  return `${position ? "," : "{"}${quote(name)}:`;
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: these are the characters that JSON escapes.
const NEEDS_ESCAPING = /["\\\u0000-\u001f\ud800-\udfff]/;

function quote(text: string): string {
  return NEEDS_ESCAPING.test(text) ? JSON.stringify(text) : `"${text}"`;
}
