import { parseArgs } from "node:util";
import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { setUpComparison } from "./compare.ts";
import { programOf } from "./programs.ts";
import { toWire } from "./values.ts";

const { values: flags } = parseArgs({
  options: {
    /** The first program's. Each further program takes the next number. */
    seed: { type: "string", default: "1" },
    programs: { type: "string", default: "10000" },
    /** The chance that a write repeats an item, and that a read follows a write. */
    repeats: { type: "string" },
    /** Prints each program, and why the kit stepped aside. */
    show: { type: "boolean", default: false },
  },
});
const [firstSeed, programs] = ["seed", "programs"].map((name) => {
  if (!/^[1-9]\d{0,14}$/.test(flags[name])) throw new Error(`--${name} must be a whole number above 0.`);
  return Number(flags[name]);
});

const repeats = flags.repeats === undefined ? undefined : Number(flags.repeats);
if (repeats !== undefined && !(repeats > 0 && repeats <= 1))
  throw new Error("--repeats must be above 0, and at most 1.");

/** How many programs stepped aside for each reason, without the name of the call and the cure. */
const causes = new Map();
function countCause(reason) {
  const cause = reason.replace(/^\w+ on \S+ (cannot be answered in process: )?/, "").split(/[.:] /)[0];
  causes.set(cause, (causes.get(cause) ?? 0) + 1);
}

const local = await startDynamoDbLocal();
const { compare, compareCounts, totals, missed, stop } = await setUpComparison(local, repeats);
try {
  for (let seed = firstSeed; seed < firstSeed + programs; seed++) {
    if (flags.show) {
      const { slots, stages, rival } = toWire(programOf(seed, { ranged: "ranged", hashed: "hashed" }, repeats));
      for (const { item } of slots) if (item) console.log("Item", JSON.stringify(item));
      for (const { operation, input } of stages.flat()) console.log(operation, JSON.stringify(input));
      if (rival) console.log("Rival", JSON.stringify(rival));
    }
    const reasons = await compare(seed);
    reasons.forEach(countCause);
    if (flags.show) for (const reason of reasons) console.log("Stepped aside:", reason);
    if (totals.programs % 500 === 0) console.log(`${totals.programs} programs in ${Math.round(process.uptime())} s`);
  }
  await compareCounts();
  console.log(
    `No difference: ${totals.programs} programs, ${totals.calls} calls. ` +
      `${totals.captured} programs stayed captured, and ${totals.invalid} made an invalid call. ` +
      `${totals.repeating} wrote an item again, ${totals.raced} had a rival, and ${totals.ranAgain} ran twice.`,
  );
  for (const [cause, count] of [...causes].sort(([, one], [, other]) => other - one)) console.log(count, cause);
  if (missed.size && programs > 1) console.log(`Not met under capture: ${[...missed].join(", ")}.`);
} catch (error) {
  console.log(error.message);
  process.exitCode = 2;
} finally {
  stop();
  await local.stop();
}
