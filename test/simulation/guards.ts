// Shows that the checker can fail: takes each guard out of a copy of the kit, and expects the simulation to notice.
import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { containersOf, ROOT } from "./containers.ts";
import { describeFailure, simulate } from "./simulate.ts";

const SIZE = 2;
const MOST_SEEDS = 40;

/**
 * `breaks` is the promise that must fail. An edit is `[file under lib, text, replacement]`.
 * A round plays only `story`. `seed` caught it last, and is tried first. Any change to the code changes a seed's run, so others follow.
 */
const GUARDS = {
  "the reserve condition": {
    story: "order",
    seed: 1,
    breaks: "one key, one effect",
    edits: [
      ["store/key-table.ts", "attribute_not_exists(#pk) OR", "attribute_not_exists(#pk) OR attribute_exists(#pk) OR"],
    ],
  },
  "the owner fence": {
    story: "order",
    seed: 8,
    breaks: "an attempt that lost its key commits nothing",
    edits: [["store/key-table.ts", "#fence = :seen", "#fence = :seen OR attribute_exists(#fence)"]],
  },
  "the expiry check": {
    story: "order",
    seed: 1,
    breaks: "every retry gets the committed answer",
    edits: [
      ["store/key-table.ts", "#expiresAt <= :now", "attribute_not_exists(#pk) AND #expiresAt <= :now"],
      ["format/record.ts", "record.expiresAt !== undefined &&", "false &&"],
    ],
  },
  "the fingerprint check": {
    story: "order",
    seed: 1,
    breaks: "every retry gets the committed answer",
    edits: [["engine/duplicate.ts", "fingerprint === request.fingerprint ||", "true ||"]],
  },
  "the tenant in the key": {
    story: "order",
    seed: 1,
    breaks: "tenants never meet",
    edits: [["format/record.ts", "[tenant, operation,", "[operation,"]],
  },
  "recover before a rerun": {
    story: "transfer",
    seed: 1,
    breaks: "an unknown call is looked up first",
    edits: [["engine/steps/step.ts", "options.recover(stepKey, signal)", '"not-done"']],
  },
  "the settling time": {
    story: "transfer",
    seed: 2,
    breaks: "money moves once",
    edits: [["engine/steps/step.ts", "unsettledMs > 0", "false"]],
  },
  "the atomic commit": {
    story: "order",
    seed: 1,
    breaks: "every retry gets the committed answer",
    edits: [
      [
        "store/key-table.ts",
        "this.#client.send(new TransactWriteItemsCommand({ TransactItems: [own, ...actions] }), limit)",
        "this.#send(own, [], limit).then(() => this.#client.send(new TransactWriteItemsCommand({ TransactItems: actions }), limit))",
      ],
    ],
  },
  "reading the failures inside a 200": {
    story: "order",
    seed: 2,
    breaks: "an event exists if and only if it committed, and is delivered",
    edits: [["outbox/sinks/eventbridge.ts", "EventId && !ErrorCode", "true"]],
  },
  "the renamed-step guard": {
    story: "topUp",
    seed: 2,
    breaks: "a top-up is charged once, and credited without its client",
    edits: [["engine/steps/runner.ts", "if (missed) {", "if (false) {"]],
  },
  'the resumer\'s "begins nothing"': {
    story: "topUp",
    seed: 1,
    breaks: "a resumer begins nothing",
    edits: [["resume/lookups.ts", "if (this.#hasResult ||", "if (true ||"]],
  },
  "capture's guard": {
    story: "spend",
    seed: 1,
    breaks: "a captured handler gets DynamoDB's own answers",
    edits: [["capture/expressions/guard.ts", "if (!guard.length) return write;", "return write;"]],
  },
  // It orders a handler's effects. What keeps every call inside the process is the world's, and stays.
  "capture's gate": {
    story: "ticket",
    seed: 1,
    breaks: "the outside world sees effects in the order written",
    edits: [["engine/watch.ts", "return !call.isRead || this.pendingCalls.length > 0;", "return false;"]],
  },
  "capture's mark": {
    story: "ticket",
    seed: 1,
    breaks: "no crash repeats a handler's own effects",
    edits: [
      ["engine/watch.ts", "mustNotRepeat(request) ? marked(record, { names, known }) : {}", "{}"],
      [
        "engine/watch.ts",
        "if (!this.#isStopped && this.#mustWait(call)) {",
        "if (!this.#isStopped && this.captured?.isCapturing && this.#mustWait(call)) {",
      ],
    ],
  },
  "the mark before the first effect": {
    story: "parcel",
    seed: 1,
    breaks: "no crash repeats a handler's own effects",
    edits: [
      ["engine/watch.ts", "return !call.isRead && this.#needsMark();", "return false;"],
      ["engine/habits.ts", "habits.lastEffects.length > 0 &&", "false &&"],
    ],
  },
  "failing a key whose run changed something": {
    story: "parcel",
    seed: 1,
    breaks: "no crash repeats a handler's own effects",
    edits: [["engine/ending.ts", '? "fail" : "hold"', '? "release" : "hold"']],
  },
  "storing a 4xx that follows an effect": {
    story: "parcel",
    seed: 2,
    breaks: "no crash repeats a handler's own effects",
    edits: [["engine/ending.ts", '|| hasPendingWrites)) return "commit";', '|| hasPendingWrites)) return "release";']],
  },
  "the failed state": {
    story: "parcel",
    seed: 1,
    breaks: "a failed key is answered from its record",
    edits: [["format/record.ts", '"errored") return "failed";', '"errored") return "released";']],
  },
  "releasing a key whose run changed nothing": {
    story: "parcel",
    seed: 1,
    breaks: "a run that changed nothing does not fail its key",
    edits: [["engine/ending.ts", "if (hasChangedSomething) return result", "if (true) return result"]],
  },
  "the hold": {
    story: "mail",
    seed: 1,
    breaks: "a held key waits for an operator",
    edits: [["format/record.ts", '? "held" : "dead_lease"', '? "dead_lease" : "dead_lease"']],
  },
  "stopping a group at its first failure": {
    story: "entry",
    seed: 1,
    breaks: "a batch's records take effect once, in order",
    edits: [["adapters/batch/records.ts", "return !unfinished.has(item);", "return true;"]],
  },
  "reporting a failed webhook": {
    story: "order",
    seed: 5,
    breaks: "a webhook reaches its tenant, signed",
    edits: [["outbox/webhooks/delivery.ts", "return !failure;", "return true;"]],
  },
};

function containersWith(edits) {
  const copy = mkdtempSync(join(tmpdir(), "guards-"));
  try {
    for (const path of ["lib", "functions", "test/simulation", "package.json", "tsconfig.json"])
      cpSync(join(ROOT, path), join(copy, path), { recursive: true });
    symlinkSync(join(ROOT, "node_modules"), join(copy, "node_modules"));
    for (const [file, text, replacement] of edits) {
      const pieces = readFileSync(join(copy, "lib", file), "utf8").split(text);
      if (pieces.length !== 2)
        throw new Error(`lib/${file} no longer has \`${text}\` exactly once. Update this patch.`);
      writeFileSync(join(copy, "lib", file), pieces.join(replacement));
    }
    return containersOf(copy);
  } finally {
    rmSync(copy, { recursive: true });
  }
}

async function firstCatch(endpoint, newContainer, { story, seed: usual, breaks }) {
  for (const seed of new Set([usual, ...Array.from({ length: MOST_SEEDS }, (_, at) => at + 1)])) {
    const { violations } = await simulate({ endpoint, newContainer, seed, size: SIZE, stories: [story] });
    const violation = violations.find(({ promise }) => promise === breaks);
    if (violation) return { seed, ...violation };
  }
}

// All are built first: once capture is loaded, it takes the bundler's process for a handler's.
const mutants = Object.entries(GUARDS).map(([name, guard]) => [name, guard, containersWith(guard.edits)]);
const intact = containersWith([]);
const { endpoint, stop } = await startDynamoDbLocal();
try {
  const rounds = new Map();
  for (const [name, guard, newContainer] of mutants) {
    const caught = await firstCatch(endpoint, newContainer, guard);
    if (!caught) throw new Error(`Without ${name}, "${guard.breaks}" held on ${MOST_SEEDS} seeds.`);
    console.log(`Without ${name}, seed ${caught.seed} breaks "${guard.breaks}": ${caught.message}`);
    if (caught.seed !== guard.seed) console.log(`  To save time, set its \`seed\` to ${caught.seed}.`);
    rounds.set(`${guard.story} ${caught.seed}`, { seed: caught.seed, stories: [guard.story] });
  }
  for (const played of rounds.values()) {
    const options = { endpoint, newContainer: intact, size: SIZE, ...played };
    const round = await simulate(options);
    if (round.violations.length) throw new Error(`With every guard in place:\n${describeFailure(options, round)}`);
  }
  console.log(`All ${mutants.length} were caught, and the same seeds hold with every guard in place.`);
} finally {
  await stop();
}
