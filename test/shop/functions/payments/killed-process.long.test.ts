import { fork } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { gate } from "../../../support/faults.ts";
import { MINUTE, PAID, setUpPayments, shopClient, verdict } from "../../../support/payments.ts";

const { shop, sandbox, newOrder, stateOf } = await setUpPayments();

async function startProcess(clockAheadMs) {
  const tablePrefix = shop.dynamoDb.table.replace(/idempotency$/, "");
  const settings = JSON.stringify({ tablePrefix, sandboxUrl: process.env.STRIPE_API_URL, clockAheadMs });
  const child = fork("test/support/shop-process.ts", [settings], { execArgv: ["--import", "tsx"] });
  const exited = once(child, "exit");
  const kill = () => child.kill("SIGKILL") && exited;
  onTestFinished(kill);
  const [url] = await Promise.race([once(child, "message"), exited]);
  return { ...shopClient(url), kill };
}

test("a process that is killed mid-charge and started again charges once, with deduplication on or off", async () => {
  const doomed = await startProcess(0);
  const cases = [];
  for (const keyLifeMs of [86_400_000, 0]) {
    for (const hasCharged of [true, false]) cases.push({ keyLifeMs, hasCharged, id: await newOrder(), door: gate() });
  }
  sandbox.chooseFault = ({ operation, intent }) => {
    if (operation !== "confirm") return undefined;
    const { door, hasCharged } = cases.find(({ id }) => id === sandbox.account.intent(intent).metadata.order_id);
    const neverArrives = door.pass();
    return hasCharged ? "stall" : neverArrives;
  };
  const requests = cases.map(({ id }) => doomed.pay(id).catch(() => "died"));
  await Promise.all(cases.map(({ door }) => door.reached));
  await doomed.kill();
  expect(await Promise.all(requests)).toEqual(Array(4).fill("died"));

  sandbox.chooseFault = () => undefined;
  const restarted = await startProcess(MINUTE);
  for (const { id, keyLifeMs, hasCharged } of cases) {
    expect(await stateOf(id)).toMatchObject({ payments: ["pending"], ledger: hasCharged ? ["charge"] : [] });
    sandbox.keyLifeMs = keyLifeMs;
    expect(verdict(await restarted.pay(id))).toEqual([201, "succeeded"]);
    expect(await stateOf(id)).toEqual(PAID);
  }
});
