import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import Stripe from "stripe";
import { expect, onTestFinished, test } from "vitest";
import { SANDBOX_API_KEY, Sandbox } from "../../../infra/local/sandbox/sandbox.ts";
import { passTime } from "../../support/kit.ts";

const CHARGE = { amount: 500, currency: "usd", payment_method: "pm_card_visa", confirm: true, metadata: { n: "1" } };

function setUp(file?) {
  const sandbox = new Sandbox(file);
  const httpClient = Stripe.createFetchHttpClient(sandbox.fetch);
  const config = { host: "127.0.0.1", httpClient, maxNetworkRetries: 0, telemetry: false };
  const { paymentIntents } = new Stripe(SANDBOX_API_KEY, config);
  const charge = (changes?) => paymentIntents.create({ ...CHARGE, ...changes }, { idempotencyKey: "k" });
  return { sandbox, paymentIntents, charge };
}

test("a key is remembered for a day, and a careless client then charges twice", async () => {
  const { sandbox, charge } = setUp();
  expect((await charge()).id).toBe((await charge()).id);
  await expect(charge({ amount: 501 })).rejects.toMatchObject({ type: "StripeIdempotencyError" });
  passTime(86_400_001);
  await charge();
  expect(sandbox.ledger).toHaveLength(2);
});

test("with deduplication off, a careless client charges twice at once", async () => {
  const { sandbox, charge } = setUp();
  sandbox.keyLifeMs = 0;
  await Promise.all([charge(), charge()]);
  expect(sandbox.ledger.map(({ intent }) => intent)).toEqual(["pi_sandbox_000001", "pi_sandbox_000002"]);
});

test("a 500 after charging is replayed, while search does not show the charge yet", async () => {
  const { sandbox, paymentIntents, charge } = setUp();
  const search = async () => (await paymentIntents.search({ query: "metadata['n']:'1'" })).data.length;
  sandbox.chooseFault = () => "error-after";
  await expect(charge()).rejects.toMatchObject({ statusCode: 500 });
  sandbox.chooseFault = () => undefined;
  await expect(charge()).rejects.toMatchObject({ statusCode: 500 });
  expect(sandbox.ledger.length).toBe(1);
  expect(await search()).toBe(0);
  passTime(sandbox.searchLagMs);
  expect(await search()).toBe(1);
});

test("a declined intent is charged by a confirmation with another card, and by no other", async () => {
  const { sandbox, paymentIntents, charge } = setUp();
  const { id } = await charge({ payment_method: "pm_card_visa_chargeDeclined", confirm: false });
  await expect(paymentIntents.confirm(id)).rejects.toMatchObject({ code: "card_declined" });
  await expect(paymentIntents.confirm(id)).rejects.toMatchObject({ code: "payment_intent_unexpected_state" });
  await paymentIntents.confirm(id, { payment_method: "pm_card_visa" });
  expect(sandbox.ledger).toHaveLength(1);
});

test("a card that asks for 3-D Secure waits for its holder, unless the caller wants an error", async () => {
  const { paymentIntents, charge } = setUp();
  const { id, status } = await charge({ payment_method: "pm_card_authenticationRequired" });
  expect(status).toBe("requires_action");
  await expect(paymentIntents.confirm(id, { error_on_requires_action: true })).rejects.toMatchObject({
    statusCode: 402,
  });
});

test("the ledger and the keys survive a restart", async () => {
  const folder = mkdtempSync(join(tmpdir(), "sandbox-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const { id } = await setUp(join(folder, "books.json")).charge();
  const { sandbox, charge } = setUp(join(folder, "books.json"));
  expect(sandbox.ledger).toMatchObject([{ type: "charge", intent: id, amount: 500 }]);
  expect((await charge()).id).toEqual(id);
  expect(sandbox.ledger.length).toBe(1);
});
