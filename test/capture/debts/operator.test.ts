import { randomUUID } from "node:crypto";
import { idempotency, idempotent } from "lambda-idempotency-kit";
import { resumer } from "lambda-idempotency-kit/resume";
import middy from "middy7";
import { expect, test } from "vitest";
import { isReplay, passTime, post } from "../../support/kit.ts";
import { startProvider } from "../bed.ts";
import { awsError, CREATED, setUpSends } from "./bed.ts";

const { kit, front, scene } = await setUpSends();
const MINUTE = 60_000;
const stuckEntry = async (key) => (await kit.json("stuck")).keys.find((entry) => entry.key === key);

async function leftOwing(error = awsError(503, "ServiceUnavailable")) {
  const one = await scene(undefined, { operation: randomUUID() });
  front.answer = () => error;
  const response = await one.run();
  front.answer = undefined;
  return { ...one, response };
}
const refused = () => leftOwing(awsError(403, "AccessDenied"));

test("a send that is refused for good leaves its commit standing, raises an alarm, and stays listed", async () => {
  const { response, rows, seen, key } = await refused();
  expect(response).toMatchObject(CREATED);
  expect([(await rows()).length, front.requests.length]).toEqual([1, 1]);
  expect(seen("send_refused")).toMatchObject([{ reason: "AccessDenied", cure: expect.stringContaining("--send") }]);
  expect(await stuckEntry(key)).toMatchObject({ problem: "owing", owes: expect.stringMatching(/^SendMessage to /) });
  for (const args of [["stuck"], ["inspect", key]]) {
    const { out } = await kit.command(args);
    expect(out).toMatch(/Owes.*SendMessage to .*refused with "AccessDenied"/s);
    expect(out).not.toContain("private text");
  }
});

test("from then on capture steps aside at that destination alone, so the handler meets the real error", async () => {
  const { run, seen } = await refused();
  front.answer = () => awsError(403, "AccessDenied");
  await expect(run({ key: randomUUID() })).rejects.toMatchObject({ name: "AccessDenied" });
  expect(seen("unprotected")[0].reason).toContain("refused an earlier send with AccessDenied");
  front.answer = undefined;
  const other = await scene();
  expect([(await other.run()).statusCode, other.seen("unprotected")]).toEqual([201, []]);
});

test("a retry of such a key is replayed, and pays once the cause is mended", async () => {
  const { run, arrived, key } = await refused();
  front.answer = () => awsError(403, "AccessDenied");
  expect(isReplay(await run())).toBe(true);
  front.answer = undefined;
  expect(isReplay(await run())).toBe(true);
  expect([(await arrived()).length, await stuckEntry(key)]).toEqual([1, undefined]);
});

test.each([
  [400, "RequestThrottled"],
  [403, "ExpiredToken"],
  [429, "Busy"],
  [500, "Oops"],
])("a %i %s is no refusal", async (status, code) => {
  const { response, seen } = await leftOwing(awsError(status, code));
  expect([response.statusCode, seen("send_refused")]).toEqual([503, []]);
});

test("`resolve --send` pays, and no other action frees a key that owes", async () => {
  const { key, arrived, record } = await refused();
  for (const action of [["--release"], ["--hold"], ["--resume"], ["--complete", "{}"]]) {
    expect(await kit.command(["resolve", key, ...action, "--yes"])).toMatchObject({ code: 4 });
  }
  front.answer = () => awsError(403, "AccessDenied");
  expect(await kit.command(["resolve", key, "--send", "--yes"])).toMatchObject({
    code: 1,
    err: expect.stringContaining("still owes"),
  });
  front.answer = undefined;
  expect(await kit.json("resolve", key, "--send", "--yes")).toMatchObject({
    code: 0,
    record: { state: "completed", owes: null },
  });
  expect([(await arrived()).length, (await record()).expiresAt]).toEqual([1, expect.any(Number)]);
});

test("`resolve --drop-sends` forgets them, and the response is still replayed", async () => {
  const { key, run, arrived } = await refused();
  expect(await kit.json("resolve", key, "--drop-sends", "--yes")).toMatchObject({ record: { state: "completed" } });
  expect(await run()).toMatchObject(CREATED);
  expect(await arrived()).toEqual([]);
});

test.each([
  ["the wrapper", ({ handler }) => handler],
  ["a Middy chain", ({ bare, settings }) => middy().use(idempotency(settings)).handler(bare)],
])("a resumer of %s pays a debt that its client has left, without running the handler", async (_name, handlerOf) => {
  const one = await leftOwing();
  const resume = resumer([handlerOf(one)]);
  expect(await resume()).toMatchObject({ finished: 0 });
  passTime(3 * MINUTE);
  expect(await resume()).toMatchObject({ finished: 1 });
  expect([(await one.arrived()).length, one.count.runs, (await one.record()).status]).toEqual([1, 1, "completed"]);
});

test("a resumer pays for a key that is held, and leaves it held", async () => {
  const provider = await startProvider();
  const work = ({ send }) => send().then(() => fetch(provider.url, { method: "POST" }));
  const { bare, settings, arrived, key } = await scene(work);
  const handler = middy().use(idempotency(settings)).handler(bare);
  front.answer = () => awsError(503, "ServiceUnavailable");
  expect(await post(handler, { key })).toMatchObject({ statusCode: 503 });
  front.answer = undefined;
  passTime(3 * MINUTE);
  await resumer([handler])();
  expect([(await arrived()).length, (await stuckEntry(key)).problem]).toEqual([1, "held"]);
});

test.each([
  ["is refused", awsError(403, "AccessDenied"), 1],
  ["keeps failing", awsError(503, "ServiceUnavailable"), 5],
])("a resumer gives up on a send that %s, and counts its key as stuck", async (_name, error, tries) => {
  const { handler } = await leftOwing();
  const types = [];
  const resume = resumer([handler], { observe: ({ type }) => types.push(type) });
  passTime(60 * MINUTE);
  const before = (await resumer([(await scene(undefined, { operation: "another" })).handler])()).stuck;
  front.answer = () => error;
  for (let hours = 0; hours < 6; hours++) {
    passTime(60 * MINUTE);
    await resume();
  }
  expect(types.filter((type) => type !== "open_keys")).toEqual([
    ...Array(tries).fill("resume_failed"),
    "resume_stopped",
  ]);
  expect((await resume()).stuck).toBe(before + 1);
});

test("a resumer needs the handler's operation", async () => {
  const { bare, settings } = await scene();
  expect(() => resumer([idempotent(bare, { ...settings, operation: undefined })])).toThrow(/operation/);
});
