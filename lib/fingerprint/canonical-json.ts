import { createHash, type Hash } from "node:crypto";
import { IdempotencyError } from "../base/errors.ts";
import { sha256 } from "../base/hash.ts";

export const MAX_DEPTH = 128;

const FLUSH_LENGTH = 16_384;
/** These bound what callers can make this process remember. A larger object's names are quoted as they are written. */
const MOST_SHAPES = 128;
const MOST_SHAPE_MEMBERS = 100;
const MOST_NAME_LENGTH = 64;

/** An object's member names as found, then sorted, then as they are written: `{"a":` when first, `,"a":` otherwise. */
interface Shape {
  found: string[];
  sorted: string[];
  first: string[];
  later: string[];
}

// Objects in an array, and requests to one handler, nearly always have the same members.
// Sorting and quoting their names once is most of this file's speed.
const shapes = new Map<string | undefined, Shape>();

export function tooDeep(maxDepth: number = MAX_DEPTH): IdempotencyError {
  return new IdempotencyError("invalid_json", `The payload is nested deeper than ${maxDepth} levels.`);
}

/**
 * SHA-256 of a value's RFC 8785 form. The text is hashed piece by piece, so a large payload is never held twice.
 * What a schema can produce and JSON cannot hold (bigint, bytes, an iterable, NaN) gets a spelling of its own.
 * `depth` is -1 for a value that wraps the payload.
 */
export function canonicalHash(root: unknown, depth = 0, visit?: Visit): string {
  const walk: Walk = { hash: undefined, visit };
  const rest = append("", root, depth, walk);
  return walk.hash?.update(rest).digest("base64url") ?? sha256(rest);
}

/** Given each scalar in canonical order, and each object of a class that shows no members. */
export type Visit = (leaf: unknown) => void;

type Walk = { hash: Hash | undefined; visit: Visit | undefined };

/** Returns the text that is not hashed yet. */
function append(text: string, value: unknown, depth: number, walk: Walk): string {
  if (text.length > FLUSH_LENGTH) {
    walk.hash = (walk.hash ?? createHash("sha256")).update(text);
    text = "";
  }
  if (typeof value !== "object" || value === null) {
    walk.visit?.(value);
    return text + (typeof value === "string" ? quote(value) : `${value ?? null}`);
  }
  if (depth >= MAX_DEPTH) throw tooDeep();

  if (Array.isArray(value)) {
    for (let at = 0; at < value.length; at++) text = append(text + (at ? "," : "["), value[at], depth + 1, walk);
    return text + (value.length ? "]" : "[]");
  }
  if (value.constructor !== Object) {
    if (value instanceof Uint8Array) return `${text}bytes(${sha256(value)})`;
    if ("toJSON" in value && typeof value.toJSON === "function") return append(text, value.toJSON(), depth + 1, walk);
    if (Symbol.iterator in value) return append(text, [...(value as Iterable<unknown>)], depth, walk);
    // By name, since another realm has an `Object` of its own.
    if (!Object.keys(value).length && (value.constructor?.name ?? "Object") !== "Object") walk.visit?.(value);
  }
  const { sorted, first, later } = shapeOf(Object.keys(value));
  let labels = first;
  for (let at = 0; at < sorted.length; at++) {
    const name = sorted[at] as string;
    const member = value[name as keyof object];
    if (member === undefined) continue;
    text = append(text + (labels[at] ?? `${labels === first ? "{" : ","}${quote(name)}:`), member, depth + 1, walk);
    labels = later;
  }
  return text + (labels === first ? "{}" : "}");
}

function shapeOf(found: string[]): Shape {
  const known = shapes.get(found[0]);
  if (known?.found.length === found.length && known.found.every((name, at) => name === found[at])) return known;
  const sorted = found.toSorted();
  if (sorted.length > MOST_SHAPE_MEMBERS || sorted.some((name) => name.length > MOST_NAME_LENGTH)) {
    return { found, sorted, first: [], later: [] };
  }
  const quoted = sorted.map(quote);
  const shape = { found, sorted, first: quoted.map((name) => `{${name}:`), later: quoted.map((name) => `,${name}:`) };
  if (shapes.size >= MOST_SHAPES) shapes.clear();
  shapes.set(found[0], shape);
  return shape;
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: these are the characters that JSON escapes.
const NEEDS_ESCAPING = /["\\\u0000-\u001f\ud800-\udfff]/;

function quote(text: string): string {
  return NEEDS_ESCAPING.test(text) ? JSON.stringify(text) : `"${text}"`;
}
