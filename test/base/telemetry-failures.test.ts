import { describe, expect, test } from "vitest";
import { FRONT_DOORS, playEveryOutcome } from "../support/every-outcome.ts";
import { setUpKit } from "../support/kit.ts";

const kit = await setUpKit();

const ANSWERS = {
  duplicates: ["409", "201", "201 replayed", "409", "400"],
  failures: ["RangeError", "503", "201"],
  crash: ["201", "201 replayed"],
  held: ["409", "503"],
  timeout: ["409"],
  steps: ["503", "201"],
  conflict: ["503"],
  unstorable: ["201", "410"],
  outage: ["503"],
};

const NEW = "new 1 none->processing";
const RELEASE = "release 1 processing->failed";
const OBSERVED = {
  duplicates: [NEW, "in_progress 1", "commit 1 processing->completed", "replay 1", "mismatch 1", "invalid"],
  failures: [
    ...[NEW, RELEASE, "takeover 2 failed->processing", "release 2 processing->failed"],
    ...["takeover 3 failed->processing", "commit 3 processing->completed"],
  ],
  crash: [NEW, "takeover 2 processing->processing", "commit 2 processing->completed", "lost_key 1", "replay 2"],
  held: [NEW, "timeout 1", "held 1"],
  timeout: [NEW, "timeout 1"],
  steps: [
    ...[NEW, "step_started 1", "step_unknown 1", RELEASE],
    ...["takeover 2 failed->processing", "step_recovered 2", "commit 2 processing->completed"],
  ],
  conflict: [NEW, "step_started 1", "step_done 1", "conflict_after_step 1", RELEASE],
  unstorable: [NEW, "commit 1 processing->completed", "not_replayable 1", "not_replayable 1"],
  outage: ["store_error"],
};

function broken() {
  throw new Error("broken");
}

describe.each(Object.entries(FRONT_DOORS))("through the %s", (_name, protect) => {
  test("every outcome and transition is reported, in order, and with no content", async () => {
    const seen = [];
    const observing = (story) => ({ observe: (observation) => seen.push({ story, ...observation }) });
    expect(await playEveryOutcome(kit, observing, protect)).toEqual(ANSWERS);
    for (const [name, expected] of Object.entries(OBSERVED)) {
      const told = seen.filter(({ story }) => story === name);
      expect(told.map(({ type, attempt, transition }) => [type, attempt, transition].join(" ").trim())).toEqual(
        expected,
      );
    }
    const text = expect.stringMatching(/./);
    for (const observation of seen.filter(({ type }) => type !== "invalid")) {
      expect(observation).toMatchObject({
        key: text,
        tenant: "acme",
        operation: text,
        fingerprint: text,
        requestId: text,
      });
    }
    expect(JSON.stringify(seen)).not.toContain("secret");
  });

  test.each([
    ["an observer and a tracer that throw", { observe: broken, tracer: { start: broken } }],
    [
      "an observer that rejects and spans that throw",
      { observe: async () => broken(), tracer: { start: () => ({ run: broken, end: broken }) } },
    ],
    [
      "an observer that never settles and spans that throw after the work began",
      { observe: () => new Promise(() => {}), tracer: { start: () => ({ run: (work) => broken(work()), end() {} }) } },
    ],
  ])("%s change no answer", async (_what, options) => {
    expect(await playEveryOutcome(kit, () => options, protect)).toEqual(ANSWERS);
  });
});
