import { expect, onTestFinished, test } from "vitest";
import { containersOf } from "./containers.ts";
import { describeFailure, simulate } from "./simulate.ts";

const newContainer = containersOf();

async function holds(seed, stories) {
  const options = { newContainer, seed, stories, size: 1 };
  const round = await simulate(options);
  if (round.violations.length) throw new Error(describeFailure(options, round));
  expect(Object.keys(round.faults).length).toBeGreaterThan(10);
  return round;
}

test("every promise holds under faults, and the same seed gives the same run", { timeout: 600_000 }, async () => {
  const [first, other] = [await holds(1), await holds(2, ["payment", "topUp"])];
  // Code on the real clock, such as a client that backs off, must not use up the seed's numbers.
  const bystander = setInterval(() => Math.random(), 10);
  onTestFinished(() => clearInterval(bystander));
  const again = await holds(1);
  expect(again.timeline).toEqual(first.timeline);
  expect(again.digest).toBe(first.digest);
  for (const work of [
    "charges",
    "transfers",
    "mails",
    "parcels",
    "failed keys",
    "captured commits",
    "ordered records",
    "webhooks",
    "dead letters",
  ])
    expect(first.work[work] + other.work[work], work).toBeGreaterThan(0);
  expect(other.digest).not.toBe(first.digest);
});
