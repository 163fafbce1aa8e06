import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { expect, test } from "vitest";
import { CUTS, runTopUps } from "./top-ups.ts";

test("top-ups cut off at every point are credited once for each charge, and the resumers start none", async () => {
  const count = 2 * CUTS.length;
  const tally = await runTopUps(await startDynamoDbLocal(), count, 1);
  expect(tally.cutOff).toBe(count);
  expect(tally.finished).toBeGreaterThan(0);
  expect(tally.abandoned).toBeGreaterThan(0);
});
