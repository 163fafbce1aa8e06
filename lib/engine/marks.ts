import { canonicalHash } from "../fingerprint/canonical-json.ts";
import type { KeyRecord } from "../format/record.ts";
import type { Marks } from "./source.ts";
// The scope and hashes of stored keys cannot change, so what they leave out is noted beside them.

/** Hashed, since a claim may be personal. */
export function hashMarks(marks: Marks): KeyRecord["marks"] {
  let hashed: KeyRecord["marks"];
  for (const name in marks) {
    if (marks[name] === undefined) continue;
    hashed ??= {};
    hashed[name] = markOf(marks[name]);
  }
  return hashed;
}

function markOf(value: unknown): string {
  return canonicalHash(value).slice(0, 11);
}

/** The marks of the handlers that this process has wrapped. */
const handlers = new Set<string>();
/** Handlers that were wrapped since one last ran, as those of a module are while it loads. */
let wrappedTogether: unknown[] = [];

/**
 * Handlers in one Lambda share its name, the default operation off HTTP. Their code tells them apart, and the order of
 * wrapping tells apart those that one function made. Call what this gives on each request.
 */
export function nameHandler(handler: unknown): () => string {
  const twins = wrappedTogether.filter((other) => `${other}` === `${handler}`);
  const place = twins.includes(handler) ? twins.indexOf(handler) : twins.length;
  if (place === twins.length) wrappedTogether.push(handler);
  const name = markOf([`${handler}`, place]);
  handlers.add(markOf(name));
  return () => {
    wrappedTogether = [];
    return name;
  };
}

/** The first word of a mark in which the record differs from the request. A mark that either lacks proves nothing. */
export function differingMark({ marks = {} }: KeyRecord, ours: KeyRecord["marks"] = {}): string | undefined {
  const differing = Object.keys(ours).filter((name) => marks[name] && marks[name] !== ours[name]);
  // A handler that this process does not have is an earlier release of one that it has.
  const sure = differing.find((name) => name !== "route" && (name !== "operation" || handlers.has(`${marks[name]}`)));
  return sure?.split(" ")[0] ?? (differing.some((name) => name === "route" || handlers.size > 1) ? "route" : undefined);
}
