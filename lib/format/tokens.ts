// A record is billed by the kilobyte, so its random values are no longer than their jobs need.
import { randomUUID } from "node:crypto";

/** 48 bits. A fence only has to differ from the other fences of its own record. */
export function newFence(): string {
  return randomDigits(12);
}

/** 80 bits, so that nobody can guess the ids that come from it. Its first digit, in hex, is the record's `openShard`. */
export function newGeneration(): string {
  return randomDigits(20);
}

/** Node draws UUIDs from a buffer, which is faster than `randomBytes`. Their first and last groups are wholly random. */
function randomDigits(count: number): string {
  const uuid = randomUUID();
  return (uuid.slice(0, 8) + uuid.slice(-12)).slice(0, count);
}
