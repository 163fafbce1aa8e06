import { randomUUID } from "node:crypto";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { logger } from "../../../../functions/shared/telemetry.ts";
import { invalid } from "../../../../infra/local/sandbox/account.ts";
import { localSecrets } from "../../../../infra/local/sandbox/secrets-manager.ts";
import { sqsRecord } from "../../../support/events.ts";
import { passTime } from "../../../support/kit.ts";
import { FAILED, MINUTE, PAID, STAFF, setUpPayments, TOTAL, UNKNOWN, verdict } from "../../../support/payments.ts";

const payments = await setUpPayments();
const { shop, sandbox, get, newOrder, pay, capture, refund, stateOf, failNext, deliver, webhooksOf } = payments;
const { account } = sandbox;

let order: string;
beforeEach(async () => {
  order = await newOrder();
});

const paid = async (options?) => (await pay(order, options)).body;
const refundByHand = ({ provider_reference }, form = {}) =>
  account.refund(account.intent(provider_reference), new URLSearchParams(form), false);

async function runShipments(id = order) {
  const event = (await payments.eventsOf(id)).find(({ type }) => type === "payment.succeeded");
  return (await shop.invoke("CreateShipment", { Records: [sqsRecord(event)] })).batchItemFailures;
}

async function isShippedWhenTheQueueCatchesUp(id = order) {
  expect(await runShipments(id)).toEqual([]);
  return "shipment_id" in (await get(`/orders/${id}`)).body;
}

describe("an order is not shipped", () => {
  const pending = { payment_method: "pm_card_pendingRefund" };

  test.each([
    ["after a refund", {}, ({ payment_id }) => refund(payment_id)],
    ["after a refund in the dashboard whose webhook has not come", {}, refundByHand],
    ["while a refund in the dashboard is pending", pending, refundByHand],
  ])("%s", async (_when, options, giveBack) => {
    await giveBack(await paid(options));
    expect(await isShippedWhenTheQueueCatchesUp()).toBe(false);
  });

  test("while its refund is pending", async () => {
    const { payment_id, provider_reference } = await paid(pending);
    await refund(payment_id);
    expect(await isShippedWhenTheQueueCatchesUp()).toBe(false);
    account.finishRefund(provider_reference, "succeeded");
    await deliver(webhooksOf(order).at(-1));
  });

  test("when a refund begins after the consumer has asked the provider", async () => {
    const { payment_id } = await paid();
    const asking = payments.holdNext("list-refunds");
    const shipping = isShippedWhenTheQueueCatchesUp();
    await asking.reached;
    failNext("refund", "drop-request");
    await refund(payment_id);
    asking.open();
    expect(await shipping).toBe(false);
    passTime(MINUTE);
    expect((await refund(payment_id)).status).toBe(200);
  });

  test("when the dashboard captured only a part", async () => {
    account.capture(account.intent((await paid({ capture: false })).provider_reference), TOTAL / 2);
    await deliver(webhooksOf(order).at(-1));
    expect(await isShippedWhenTheQueueCatchesUp()).toBe(false);
  });

  test("until the provider answers, and a refund of a part does not stop it", async () => {
    refundByHand(await paid(), { amount: "100" });
    failNext("list-refunds", "error-before");
    expect(await runShipments()).toHaveLength(1);
    expect(await isShippedWhenTheQueueCatchesUp()).toBe(true);
  });
});

describe("Stripe's 400 about the shop's own request is an error, and the same key works once the shop is mended", () => {
  async function expectNoBlame(operation, error, send) {
    const raised = vi.spyOn(logger, "error");
    vi.spyOn(account, operation).mockImplementationOnce(() => {
      throw error;
    });
    expect(verdict(await send())).toEqual(UNKNOWN);
    expect(raised.mock.calls).toMatchObject([["Stripe rejected the shop's own request", { status: 400 }]]);
    expect((await stateOf(order)).events.join()).not.toContain("failed");
    passTime(MINUTE);
    expect((await send()).status).toBeLessThan(300);
  }
  const unknownParameter = (param) => invalid("parameter_unknown", "Unknown.", param);

  test.each([
    ["create", unknownParameter("allowed_payment_method_types")],
    ["create", unknownParameter("payment_method")],
    ["create", invalid(undefined, "Invalid capture_method.", "capture_method")],
    ["create", invalid("parameter_invalid_integer", "Invalid integer.", "amount")],
    ["confirm", invalid("parameter_missing", "Missing.", "return_url")],
  ])("in a call to %s: %s", (operation, error) => expectNoBlame(operation, error, () => pay(order)));

  test("in a capture, which keeps its authorisation", async () => {
    await pay(order, { capture: false });
    await expectNoBlame("capture", unknownParameter("expand"), () => capture(order));
  });

  test("in a refund", async () => {
    const { payment_id } = await paid();
    await expectNoBlame("refund", unknownParameter("metadata"), () => refund(payment_id));
  });
});

describe("what Stripe would not take", () => {
  test.each([
    [150_000, {}, "amount_too_small"],
    [49, { currency: "USD" }, "amount_too_small"],
    [100_000_000, { currency: "USD" }, "amount_too_large"],
    [TOTAL, { currency: "QQQ" }, "invalid_currency"],
    [TOTAL, { payment_method: "pm_sandbox_saved_alice" }, "customer_required"],
    [TOTAL, { payment_method: "pm_sandbox_saved_bob", customer: "cus_sandbox_bob" }, "unknown_customer"],
    [TOTAL, { customer: "cus_nobody" }, "unknown_customer"],
  ])("%d with %j is a 422 that does not blame the card, and frees the order", async (amount, changes, failure_code) => {
    const id = await newOrder(undefined, undefined, amount);
    const { body } = await pay(id, { amount, ...changes });
    expect(body).toMatchObject({ status: 422, code: "payment_not_accepted", failure_code });
    expect(await stateOf(id)).toEqual(FAILED);
  });

  test("a saved card is charged with its own customer", async () => {
    await pay(order, { payment_method: "pm_sandbox_saved_alice", customer: "cus_sandbox_alice" });
    expect(await stateOf(order)).toEqual(PAID);
  });

  test("an order that totals zero is paid and shipped with no card and no call, and has nothing to refund", async () => {
    sandbox.chooseFault = vi.fn();
    const free = await newOrder(undefined, undefined, 0);
    const response = await pay(free, { amount: 0, payment_method: undefined });
    expect(verdict(response)).toEqual([201, "succeeded"]);
    expect(await isShippedWhenTheQueueCatchesUp(free)).toBe(true);
    expect(verdict(await refund(response.body.payment_id))).toEqual([409, "not_refundable"]);
    expect(verdict(await pay(order, { amount: 0 }))).toEqual([422, "amount_mismatch"]);
    expect(sandbox.chooseFault.mock.calls).toEqual([]);
  });
});

describe("a refund", () => {
  test.each(["alice", "alice payments/read", "alice payments/refunds", "payments/refund"])(
    "is refused to the token %j, also under the key of one that was made",
    async (user) => {
      const { payment_id } = await paid();
      expect(verdict(await refund(payment_id, { user }))).toEqual([403, "insufficient_scope"]);
      expect(await stateOf(order)).toEqual(PAID);
      expect((await refund(payment_id)).status).toBe(200);
      expect((await refund(payment_id, { user })).status).toBe(403);
    },
  );

  test("by staff is the payer's event, and staff can read how it ends", async () => {
    const { payment_id } = await paid();
    await refund(payment_id);
    const [succeeded, refunded] = await payments.eventsOf(order);
    expect(refunded).toMatchObject({ type: "payment.refunded", tenant: succeeded.tenant });
    expect(verdict(await get(`/payments/${payment_id}`, { user: STAFF }))).toEqual([200, "refunded"]);
    expect(verdict(await refund(randomUUID()))).toEqual([404, "payment_not_found"]);
  });
});

describe("a thin event", () => {
  const thin = (type, related_object?) => ({ id: "evt_thin", object: "v2.core.event", type, related_object });

  test.each(["refund.created", "charge.refunded", "payment_intent.succeeded"])("v1.%s is followed up", async (type) => {
    refundByHand(await paid());
    const { id, object } = webhooksOf(order).find((event) => event.type === type).data.object;
    expect((await deliver(thin(`v1.${type}`, { id, type: object }))).status).toBe(200);
    expect((await stateOf(order)).payments).toEqual(["refunded"]);
  });

  test.each([
    thin("v2.core.event_destination.ping"),
    thin("v1.billing.meter.no_meter_found", null),
    thin("v1.customer.created", { id: "cus_1", type: "customer" }),
    thin("v1.refund.created", { id: "re_other", type: "refund" }),
  ])("$type about nothing of the shop's is acknowledged", async (event) => {
    expect((await deliver(event)).status).toBe(200);
  });

  test("is verified, with the secret of any destination", async () => {
    localSecrets.set("shop/two", "whsec_snapshots\nwhsec_sandbox").set("shop/other", "whsec_snapshots");
    vi.stubEnv("STRIPE_WEBHOOK_SECRET", "shop/two");
    expect((await deliver(thin("v2.core.event_destination.ping"))).status).toBe(200);
    vi.stubEnv("STRIPE_WEBHOOK_SECRET", "shop/other");
    expect((await deliver(thin("v2.core.event_destination.ping"))).status).toBe(400);
  });
});
