// Shows that the checker can fail: takes each guard out of a copy of the kit, and expects the simulation to notice.
import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { containersOf, ROOT } from "./containers.ts";
import { describeFailure, simulate } from "./simulate.ts";

const SIZE = 1;
const MOST_SEEDS = 40;

/** `breaks` is the promise that must fail. An edit is `[file under lib, text, replacement]`. */
const GUARDS = {
  "the reserve condition": {
    breaks: "one key, one effect",
    edits: [
      ["store/key-table.ts", "attribute_not_exists(pk) OR", "attribute_not_exists(pk) OR attribute_exists(pk) OR"],
    ],
  },
  "the owner fence": {
    breaks: "an attempt that lost its key commits nothing",
    edits: [["store/key-table.ts", "#fence = :seen", "#fence = :seen OR attribute_exists(pk)"]],
  },
  "the expiry check": {
    breaks: "every retry gets the committed answer",
    edits: [
      ["store/key-table.ts", "expiresAt <= :now", "attribute_not_exists(pk) AND expiresAt <= :now"],
      ["format/record.ts", "record.expiresAt !== undefined &&", "false &&"],
    ],
  },
  "the fingerprint check": {
    breaks: "every retry gets the committed answer",
    edits: [["engine/duplicate.ts", '? state : "mismatch"', "? state : state"]],
  },
  "the tenant in the key": {
    breaks: "tenants never meet",
    edits: [["format/record.ts", "[tenant, operation,", "[operation,"]],
  },
  "recover before a rerun": {
    breaks: "an unknown call is looked up first",
    edits: [["engine/steps/step.ts", "options.recover(stepKey, signal)", '"not-done"']],
  },
  "the settling time": {
    breaks: "money moves once",
    edits: [["engine/steps/step.ts", "unsettledMs > 0", "false"]],
  },
  "the atomic commit": {
    breaks: "every retry gets the committed answer",
    edits: [
      [
        "store/key-table.ts",
        "this.#client.send(new TransactWriteItemsCommand({ TransactItems: [own, ...actions] }))",
        "this.#send(own, []).then(() => this.#client.send(new TransactWriteItemsCommand({ TransactItems: actions })))",
      ],
    ],
  },
  "reading the failures inside a 200": {
    breaks: "an event exists if and only if it committed, and is delivered",
    edits: [["outbox/sinks/eventbridge.ts", "EventId && !ErrorCode", "true"]],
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

async function firstCatch(endpoint, newContainer, breaks) {
  for (let seed = 1; seed <= MOST_SEEDS; seed++) {
    const { violations } = await simulate({ endpoint, newContainer, seed, size: SIZE });
    const violation = violations.find(({ promise }) => promise === breaks);
    if (violation) return { seed, ...violation };
  }
}

const mutants = Object.entries(GUARDS).map(([guard, { breaks, edits }]) => [guard, breaks, containersWith(edits)]);
const { endpoint, stop } = await startDynamoDbLocal();
try {
  const seeds = new Set();
  for (const [guard, breaks, newContainer] of mutants) {
    const caught = await firstCatch(endpoint, newContainer, breaks);
    if (!caught) throw new Error(`Without ${guard}, "${breaks}" held on ${MOST_SEEDS} seeds.`);
    console.log(`Without ${guard}, seed ${caught.seed} breaks "${breaks}": ${caught.message}`);
    seeds.add(caught.seed);
  }
  const newContainer = containersWith([]);
  for (const seed of seeds) {
    const options = { endpoint, newContainer, seed, size: SIZE };
    const round = await simulate(options);
    if (round.violations.length) throw new Error(`With every guard in place:\n${describeFailure(options, round)}`);
  }
  console.log(`All ${mutants.length} were caught, and the same seeds hold with every guard in place.`);
} finally {
  await stop();
}
