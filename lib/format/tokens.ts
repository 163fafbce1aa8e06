// A record is billed by the kilobyte, so its random values are no longer than their jobs need.
import { randomUUID } from "node:crypto";

/** 48 bits. A fence only has to differ from the other fences of its own record. */
export function newFence(): string {
  return randomBits().toString("base64url", 0, 6);
}

/** 76 bits, so that nobody can guess the ids that come from it. It starts with a hex digit, which is its `openShard`. */
export function newGeneration(): string {
  const bits = randomBits();
  return bits.toString("hex").charAt(0) + bits.toString("base64url", 1);
}

/** Ten bytes. Node draws UUIDs from a buffer, which is faster than `randomBytes`. Their outer groups are wholly random. */
function randomBits(): Buffer {
  const uuid = randomUUID();
  return Buffer.from(uuid.slice(0, 8) + uuid.slice(-12), "hex");
}
