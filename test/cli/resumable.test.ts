import { resumer } from "lambda-idempotency-kit/resume";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { expect, test } from "vitest";
import { passTime } from "../support/kit.ts";
import { setUpOperator } from "../support/operator.ts";

/** A resumable top-up that has charged and not credited, whose client is gone. */
async function abandonedByItsClient() {
  const operator = await setUpOperator();
  const { handler, stepKeys } = await operator.uncredited("top-up", { resumable: true });
  passTime(3_600_000);
  return {
    ...operator,
    stepKeys,
    resume: (options) => resumer([handler], { observe() {}, ...options })({}, lambdaContext({ timeoutMs: 900_000 })),
    advice: async () => (await operator.json("stuck")).keys[0].advice[0],
  };
}

test("stuck leaves a stored request to the resumer, and --resume hands back one that it gave up", async () => {
  const { command, json, resume, advice, ordersFor, stepKeys } = await abandonedByItsClient();
  expect(await advice()).toContain("Let the resumer finish it");
  await resume({ maxAgeSeconds: 1800 });
  expect(await advice()).toContain("resolve --resume");
  for (const args of [["stuck"], ["inspect", "top-up"], ["inspect", "top-up", "--json"]]) {
    expect((await command(args)).out).not.toMatch(/secret|"request"/);
  }

  expect((await json("resolve", "top-up", "--resume", "--yes")).record.resumer).toMatchObject({ state: "waiting" });
  passTime(180_000);
  expect(await resume({ maxAgeSeconds: 1800 })).toMatchObject({ finished: 1 });
  expect(await ordersFor("top-up")).toHaveLength(1);
  expect(stepKeys).toHaveLength(1);
  expect((await json("stuck")).code).toBe(0);
});

test("the resumer counts a key under repair and never runs it; --complete takes it and its request out of the index", async () => {
  const { json, resume, ordersFor, recordsFor } = await abandonedByItsClient();
  await json("resolve", "top-up", "--hold", "--yes");
  expect((await json("resolve", "top-up", "--resume", "--yes")).error).toContain("held");
  passTime(180_000);
  expect(await resume()).toMatchObject({ finished: 0, open: 1, stuck: 1 });
  await json("resolve", "top-up", "--complete", '{"statusCode":201}', "--yes");
  expect(await resume()).toMatchObject({ finished: 0, open: 0, stuck: 0 });
  expect((await recordsFor("top-up"))[0]).not.toHaveProperty("request");
  expect(await ordersFor("top-up")).toEqual([]);
});

test("a request that was not stored cannot be resumed, and is in the index only while it is held", async () => {
  const { json, uncredited, recordsFor } = await setUpOperator();
  await uncredited("plain");
  expect((await json("resolve", "plain", "--resume", "--yes")).error).toContain("not `resumable`");
  await json("resolve", "plain", "--hold", "--yes");
  expect((await recordsFor("plain"))[0]).toHaveProperty("openShard");
  await json("resolve", "plain", "--release", "--yes");
  expect((await recordsFor("plain"))[0]).not.toHaveProperty("openShard");
});
