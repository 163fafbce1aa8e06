import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { expect, onTestFinished, test } from "vitest";
import { setUpComparison } from "./compare.ts";

const PROGRAMS = 200;

async function comparePrograms(repeats) {
  const local = await startDynamoDbLocal();
  const { compare, compareCounts, totals, missed, stop } = await setUpComparison(local, repeats);
  onTestFinished(() => {
    stop();
    return local.stop();
  });

  for (let seed = 1; seed <= PROGRAMS; seed++) await compare(seed);
  await compareCounts();
  return { totals, missed };
}

test("random programs get the same replies, errors and tables with capture as without", async () => {
  const { totals, missed } = await comparePrograms();

  // A kit that always stepped aside would pass the comparison, and so would programs that left out half the grammar.
  expect(totals.captured).toBeGreaterThan(PROGRAMS / 2);
  expect(totals.invalid).toBeGreaterThan(PROGRAMS / 10);
  expect(totals.ranAgain).toBeGreaterThan(0);
  expect([...missed]).toEqual([]);
}, 600_000);

test("so do programs that keep coming back to their items", async () => {
  const { totals } = await comparePrograms(0.6);
  expect(totals.repeating).toBeGreaterThan(PROGRAMS / 3);
  expect(totals.captured).toBeGreaterThan(PROGRAMS / 4);
}, 600_000);
