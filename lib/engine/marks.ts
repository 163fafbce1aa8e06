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
    // A record is billed by the kilobyte, and a mark that only warns may now and then miss.
    hashed[name] = markOf(marks[name]).slice(0, name === "route" ? 4 : undefined);
  }
  return hashed;
}

function markOf(value: unknown): string {
  return canonicalHash(value).slice(0, 11);
}

/** The marks of the handlers that this process has wrapped. */
const handlers = new Set<string>();
/** By their code, the handlers that were wrapped since one last ran, as those of a module are while it loads. */
const wrappedTogether = new Map<string, unknown[]>();

/**
 * Handlers in one Lambda share its name, the default operation off HTTP. Their code tells them apart, and the order of
 * wrapping tells apart those that one function made. Call what this gives on each request.
 */
export function nameHandler(handler: unknown, code = `${handler}`): () => string {
  const twins = wrappedTogether.get(code) ?? [];
  wrappedTogether.set(code, twins);
  if (!twins.includes(handler)) twins.push(handler);
  let name: string | undefined;
  return () => {
    // A release that adds a twin shifts the others' places. With their count in the name, none takes another's old one.
    for (const [text, all] of wrappedTogether) {
      for (const place of all.keys()) handlers.add(markOf(markOf([text, place, all.length])));
    }
    wrappedTogether.clear();
    name ??= markOf([code, twins.indexOf(handler), twins.length]);
    return name;
  };
}

/** The option of a mark in which the record differs from the request, or `route` if that only warns. */
export function differingMark({ marks = {} }: KeyRecord, ours: KeyRecord["marks"] = {}): string | undefined {
  let doubt: string | undefined;
  for (const name in ours) {
    const theirs = marks[name];
    // A mark that either lacks proves nothing.
    if (!theirs || theirs === ours[name]) continue;
    // A handler that this process does not have is an earlier release of one that it has.
    const isEarlierRelease = /^operation( \?)?$/.test(name) && !handlers.has(theirs);
    if (!isEarlierRelease && !/^route$|\?$/.test(name)) return name.split(" ")[0];
    if (!isEarlierRelease || handlers.size > 1) doubt = "route";
  }
  return doubt;
}
