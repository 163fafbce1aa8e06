import { randomUUID } from "node:crypto";
import { idempotent } from "lambda-idempotency-kit";
import { beforeEach } from "vitest";
import { setUpKit } from "./kit.ts";

/** The kit, with a new key and an empty list of observations for each test. */
export async function setUpWatchedKit() {
  const kit = await setUpKit();
  const now = { key: "", seen: [] };
  beforeEach(() => {
    Object.assign(now, { key: randomUUID(), seen: [] });
  });
  const options = { ...kit.options, observe: (observation) => now.seen.push(observation) };
  return {
    ...kit,
    now,
    options,
    wrap: (handler = kit.createOrder, more = {}) => idempotent(handler, { ...options, ...more }),
    cures: () => now.seen.flatMap(({ cure }) => cure ?? []),
  };
}
