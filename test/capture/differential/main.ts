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
    /** Prints each program, and why the kit stepped aside. */
    show: { type: "boolean", default: false },
  },
});
const [firstSeed, programs] = ["seed", "programs"].map((name) => {
  if (!/^[1-9]\d{0,14}$/.test(flags[name])) throw new Error(`--${name} must be a whole number above 0.`);
  return Number(flags[name]);
});

const local = await startDynamoDbLocal();
const { compare, compareCounts, totals, missed, stop } = await setUpComparison(local);
try {
  for (let seed = firstSeed; seed < firstSeed + programs; seed++) {
    if (flags.show) {
      const { slots, stages } = toWire(programOf(seed, { ranged: "ranged", hashed: "hashed" }));
      for (const { item } of slots) if (item) console.log("Item", JSON.stringify(item));
      for (const { operation, input } of stages.flat()) console.log(operation, JSON.stringify(input));
    }
    const reasons = await compare(seed);
    if (flags.show) for (const reason of reasons) console.log("Stepped aside:", reason);
    if (totals.programs % 500 === 0) console.log(`${totals.programs} programs in ${Math.round(process.uptime())} s`);
  }
  await compareCounts();
  console.log(
    `No difference: ${totals.programs} programs, ${totals.calls} calls. ` +
      `${totals.captured} programs stayed captured, and ${totals.invalid} made an invalid call.`,
  );
  if (missed.size && programs > 1) console.log(`Not met under capture: ${[...missed].join(", ")}.`);
} catch (error) {
  console.log(error.message);
  process.exitCode = 2;
} finally {
  stop();
  await local.stop();
}
