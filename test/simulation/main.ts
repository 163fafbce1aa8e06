import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { containersOf } from "./containers.ts";
import { STORIES } from "./play.ts";
import { describeFailure, simulate } from "./simulate.ts";

const { values: flags } = parseArgs({
  options: {
    /** The first round's. Each further round takes the next number. */
    seed: { type: "string", default: "1" },
    /** The run ends at whichever of these three comes first. */
    faults: { type: "string", default: "100000" },
    rounds: { type: "string", default: "1000000" },
    minutes: { type: "string", default: "1000000" },
    size: { type: "string", default: "6" },
    /** Some of `STORIES`, with commas between them. Default: all. */
    stories: { type: "string" },
    /** A file with a line for each round. Its rounds count, and are not played again, so runs can stop, go on and share it. */
    log: { type: "string" },
    timeline: { type: "boolean", default: false },
  },
});
const [firstSeed, mostFaults, mostRounds, mostMinutes, size] = ["seed", "faults", "rounds", "minutes", "size"].map(
  (name) => {
    if (!/^[1-9]\d{0,14}$/.test(flags[name])) throw new Error(`--${name} must be a whole number above 0.`);
    return Number(flags[name]);
  },
);

const stories = flags.stories?.split(",");
if (stories?.some((story) => !STORIES.includes(story))) throw new Error(`--stories takes some of ${STORIES}.`);

/** By seed, so that none counts twice. */
const played = new Map();
const sum = (counts) => counts.reduce((total, count) => total + count, 0);

function faultsSoFar(place = "") {
  const kinds = [...played.values()].flatMap(({ faults }) => Object.entries(faults));
  return sum(kinds.filter(([kind]) => kind.startsWith(place)).map(([, count]) => count));
}

function readLog() {
  if (!flags.log || !existsSync(flags.log)) return;
  const lines = readFileSync(flags.log, "utf8").split("\n").slice(0, -1);
  for (const round of lines.map((line) => JSON.parse(line))) played.set(round.seed, round);
}

function printTotals(member) {
  const all = [...played.values()].map((round) => round[member]);
  for (const name of [...new Set(all.flatMap(Object.keys))].sort())
    console.log(`${`${sum(all.map((counts) => counts[name] ?? 0))}`.padStart(8)}  ${name}`);
}

// Most faults become an error, whose stack nobody reads.
if (!flags.timeline) Error.stackTraceLimit = 0;
const newContainer = containersOf();
const { endpoint, stop } = await startDynamoDbLocal();
try {
  for (let seed = firstSeed; seed < firstSeed + mostRounds && process.uptime() < mostMinutes * 60; seed++) {
    readLog();
    if (faultsSoFar() >= mostFaults) break;
    if (played.has(seed)) continue;
    const options = { endpoint, newContainer, size, stories, seed };
    const round = await simulate(options).catch((cause) => {
      throw new Error(`The simulation itself failed on seed ${seed}.`, { cause });
    });
    const { faults, work, digest, violations, timeline } = round;
    played.set(seed, { seed, size, digest, broken: violations[0]?.promise, faults, work });
    if (flags.log) appendFileSync(flags.log, `${JSON.stringify(played.get(seed))}\n`);
    if (flags.timeline) console.log(timeline.join("\n"));
    const progress = `${faultsSoFar()} faults after ${Math.round(process.uptime())} s`;
    console.log(
      violations.length ? describeFailure(options, round) : `Seed ${seed} holds (${digest.slice(0, 8)}): ${progress}`,
    );
    // A log keeps the failure, so the run can go on to find others.
    if (violations.length && !flags.log) break;
  }
} finally {
  await stop();
}

readLog();
const failed = [...played.values()].filter(({ broken }) => broken).map(({ seed }) => seed);
if (failed.length) {
  console.log(`These seeds break a promise: ${failed.join(", ")}.`);
  process.exitCode = 2;
} else {
  printTotals("work");
  printTotals("faults");
  console.log(
    `No violation: ${faultsSoFar()} faults, ${faultsSoFar("providers")} at providers, in ${played.size} rounds.`,
  );
}
