import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { expect, onTestFinished, test } from "vitest";
import { setUpComparison } from "./compare.ts";

const PROGRAMS = 200;

test("random programs get the same replies, errors and tables with capture as without", async () => {
  const local = await startDynamoDbLocal();
  const { compare, compareCounts, totals, missed, stop } = await setUpComparison(local);
  onTestFinished(() => {
    stop();
    return local.stop();
  });

  for (let seed = 1; seed <= PROGRAMS; seed++) await compare(seed);
  await compareCounts();

  // A kit that always stepped aside would pass the comparison, and so would programs that left out half the grammar.
  expect(totals.captured).toBeGreaterThan(PROGRAMS / 2);
  expect(totals.invalid).toBeGreaterThan(PROGRAMS / 10);
  expect([...missed]).toEqual([]);
}, 600_000);
