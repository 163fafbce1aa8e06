import { isJson, isPlain, snapshotAsText } from "./json-snapshot.ts";

/** Remembering a member by itself costs about 100 bytes, and a 6 MB body can have three million. */
const MOST_MEMBERS_ONE_BY_ONE = 10_000;

/**
 * Remembers plain data, and gives the function that undoes every later change to it. Undoing in place, rather than
 * handing out a copy, keeps the event the same object for the layers round the wrapper.
 */
export function snapshot(...roots: unknown[]): () => void {
  const undos: (() => void)[] = [];
  const found = new Set(roots);
  let members = 0;
  for (const value of found) {
    if (typeof value !== "object" || !value) continue;
    if (ArrayBuffer.isView(value)) {
      const bytes = new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
      const before = bytes.slice();
      undos.push(() => bytes.set(before));
    } else if (isKind(value, "Date")) {
      const before = (value as Date).getTime();
      undos.push(() => (value as Date).setTime(before));
    } else if (isKind(value, "Map") || isKind(value, "Set")) {
      const collection = value as Map<unknown, unknown> | Set<unknown>;
      const before = [...collection.entries()];
      for (const [, member] of before) found.add(member);
      undos.push(() => {
        collection.clear();
        for (const [key, member] of before) "add" in collection ? collection.add(member) : collection.set(key, member);
      });
    } else if (Array.isArray(value) || isPlain(value)) {
      const size = Array.isArray(value) ? value.length : Object.keys(value).length;
      if (members + size > MOST_MEMBERS_ONE_BY_ONE && isJson(value)) {
        undos.push(snapshotAsText(value));
        continue;
      }
      members += size;
      // One at a time is several times as quick as `getOwnPropertyDescriptors`.
      const names = Object.getOwnPropertyNames(value);
      const before = names.map((name) => Object.getOwnPropertyDescriptor(value, name) as PropertyDescriptor);
      for (const { value: member } of before) if (typeof member === "object") found.add(member);
      undos.push(() => {
        for (const name of Object.keys(value)) Reflect.deleteProperty(value, name);
        for (const [at, name] of names.entries()) Reflect.defineProperty(value, name, before[at] as PropertyDescriptor);
      });
    }
  }
  return () => {
    for (const undo of undos) undo();
  };
}

// Neither test uses `instanceof`, which fails across Jest's realms.
function isKind(value: object, kind: string): boolean {
  return Object.prototype.toString.call(value) === `[object ${kind}]`;
}
