import { randomUUID } from "node:crypto";
import { httpApiEvent } from "lambda-idempotency-kit/testing";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { logger } from "../../../../functions/shared/telemetry.ts";
import { ApiError } from "../../../../infra/local/sandbox/account.ts";
import { localSecrets } from "../../../../infra/local/sandbox/secrets-manager.ts";
import { bodyOf, isReplay, passTime } from "../../../support/kit.ts";
import {
  DECLINED,
  FAILED,
  MINUTE,
  PAID,
  setUpPayments,
  TOTAL,
  UNKNOWN,
  UNTOUCHED,
  verdict,
} from "../../../support/payments.ts";

const payments = await setUpPayments();
const { sandbox, get, newOrder, pay, capture, refund, stateOf, failNext, deliver, webhooksOf, reconcileAfter } =
  payments;
const DAY = 24 * 60 * MINUTE;

let order: string;
beforeEach(async () => {
  order = await newOrder();
});

const newKey = () => ({ key: randomUUID() });
const deliverLast = async () => (await deliver(webhooksOf(order).at(-1))).status;
const statusesAtOnce = async (send) =>
  (await Promise.all(Array.from({ length: 5 }, () => send(newKey())))).map(verdict).sort();

/** The same request twice: the second answer must be the first one, stored. */
async function stored(send) {
  const options = newKey();
  const [first, second] = [await send(options), await send(options)];
  expect(second.body).toEqual(first.body);
  expect(second.isReplay).toBe(true);
  return verdict(first);
}

describe("paying", () => {
  test("the payment is stored before the provider hears of it, and its id goes along", async () => {
    const seen = [];
    sandbox.chooseFault = async ({ operation, form, key }) => {
      const [{ status, provider_reference }] = await payments.paymentsOf(order);
      seen.push([operation, status, provider_reference, form.get("metadata[payment_id]"), key?.length]);
    };
    const { body, headers } = await pay(order, { reference: order });
    expect(body).toMatchObject({ status: "succeeded", amount: TOTAL, currency: "IDR", reference: order });
    expect(seen).toEqual([
      ["create", "pending", undefined, body.payment_id, 36],
      ["confirm", "pending", body.provider_reference, null, 36],
    ]);
    expect((await get(headers.get("Location"))).body).toEqual(body);
    expect(sandbox.ledger.at(-1)).toMatchObject({ amount: TOTAL, currency: "idr", payment_id: body.payment_id });
  });

  test("a key lives seven days, and after that the order still cannot be paid twice", async () => {
    await pay(order);
    passTime(7 * DAY - 10 * MINUTE);
    expect((await pay(order, { currency: "idr", capture: true })).isReplay).toBe(true);
    passTime(20 * MINUTE);
    expect(verdict(await pay(order))).toEqual([409, "order_already_paid"]);
    expect(await stateOf(order)).toEqual(PAID);
  });

  test.each([
    [{ payment_method: DECLINED }, "card_declined"],
    [{ payment_method: "pm_card_authenticationRequired" }, "authentication_required"],
    [{ payment_method: "pm_unheard_of" }, "resource_missing"],
  ])("%j is a stored 402 that frees the order and the reference", async (changes, failure_code) => {
    const send = (options) => pay(order, { reference: order, ...options });
    expect(await stored((options) => send({ ...options, ...changes }))).toEqual([402, "payment_declined"]);
    expect([await stateOf(order), await payments.paymentsOf(order)]).toMatchObject([FAILED, [{ failure_code }]]);
    expect(verdict(await send(newKey()))).toEqual([201, "succeeded"]);
    for (const event of webhooksOf(order).reverse()) await deliver(event);
    expect(await stateOf(order)).toEqual({
      ...PAID,
      payments: ["failed", "succeeded"],
      events: ["failed", "succeeded"],
    });
  });

  test("a charge that is refused before the card is tried is called off at the provider", async () => {
    vi.spyOn(sandbox.account, "confirm").mockImplementation(() => {
      throw new ApiError(400, "invalid_request_error", "payment_method_unexpected_state", "Used before.");
    });
    expect((await pay(order)).body).toMatchObject({ status: 402, failure_code: "payment_method_unexpected_state" });
    expect(await stateOf(order)).toEqual(FAILED);
    expect(webhooksOf(order).at(-1).type).toBe("payment_intent.canceled");
  });

  test("a charge that the provider is still processing is unknown until it ends", async () => {
    const confirm = vi.spyOn(sandbox.account, "confirm");
    confirm.mockImplementationOnce((intent) => Object.assign(intent, { status: "processing" }));
    expect(verdict(await pay(order))).toEqual(UNKNOWN);
    expect((await reconcileAfter(16 * MINUTE)).settled).toBe(0);
    expect(verdict(await pay(order))).toEqual(UNKNOWN);
    const [intent, form] = confirm.mock.calls[0];
    sandbox.account.confirm(Object.assign(intent, { status: "requires_confirmation" }), form, false);
    expect(verdict(await pay(order))).toEqual([201, "succeeded"]);
    expect(await stateOf(order)).toEqual(PAID);
  });

  test("money that somebody takes on the intent of a failed payment is raised for a person", async () => {
    const { payment_id } = (await pay(order, { payment_method: DECLINED })).body;
    const intent = sandbox.account.intent((await get(`/payments/${payment_id}`)).body.provider_reference);
    const raised = vi.spyOn(logger, "error");
    expect(await deliverLast()).toBe(200);
    expect(raised.mock.calls).toEqual([]);
    intent.status = "succeeded";
    expect(await deliverLast()).toBe(200);
    expect(await stateOf(order)).toEqual(FAILED);
    expect(raised.mock.calls).toMatchObject([["A payment needs a person", { payment_id }]]);
  });

  test("an order that names its currency is paid in no other", async () => {
    const inDollars = await newOrder(undefined, "usd");
    expect((await pay(inDollars)).body).toMatchObject({ code: "amount_mismatch", currency: "USD" });
    expect((await pay(inDollars, { key: "second", currency: "USD" })).status).toBe(201);
  });

  test("the amount must be the order's total", async () => {
    const response = await pay(order, { amount: TOTAL - 1 });
    expect([response.status, response.body]).toMatchObject([422, { code: "amount_mismatch", total: TOTAL }]);
    expect(await stateOf(order)).toEqual(UNTOUCHED);
  });

  test.each([
    { amount: 1.5 },
    { amount: "150000" },
    { currency: "rupiah" },
    { payment_method: "4242424242424242" },
    { reference: " " },
    { reference: "a\ud800" },
    { captur: false },
    { payment_method: undefined },
    { customer: "alice" },
  ])("%j is refused, and the key can still be used", async (changes) => {
    expect(verdict(await pay(order, changes))).toEqual([422, "invalid_payload"]);
    expect(await stateOf(order)).toEqual(UNTOUCHED);
    expect((await pay(order)).status).toBe(201);
  });

  test("a paid order is a stored 409", async () => {
    await pay(order);
    expect(await stored((options) => pay(order, options))).toEqual([409, "order_already_paid"]);
  });

  test("a reference is paid once for each tenant", async () => {
    const reference = `INV "${order}" #:é`;
    const orders = [order, await newOrder()];
    const responses = await Promise.all(orders.map((id) => pay(id, { reference })));
    expect(responses.map(({ status }) => status).sort()).toEqual([201, 409]);
    const unpaid = orders[responses.findIndex(({ status }) => status === 409)];
    expect(await stored((options) => pay(unpaid, { reference, ...options }))).toEqual([409, "reference_already_used"]);
    expect(await stateOf(unpaid)).toEqual(UNTOUCHED);
    expect((await pay(await newOrder("bob"), { user: "bob", reference })).status).toBe(201);
  });

  test("another tenant's order or payment is as missing as one that never was", async () => {
    const { payment_id } = (await pay(order, { capture: false })).body;
    const user = "bob";
    for (const [orderId, paymentId] of [
      [order, payment_id],
      [randomUUID(), randomUUID()],
      ["1", "1"],
    ]) {
      expect([await pay(orderId, { user }), await capture(orderId, { user })].map(verdict)).toEqual(
        Array(2).fill([404, "order_not_found"]),
      );
      expect(verdict(await get(`/payments/${paymentId}`, { user }))).toEqual([404, "payment_not_found"]);
      expect(verdict(await refund(paymentId, { user }))).toEqual([403, "insufficient_scope"]);
    }
  });

  test("every route that moves money needs a key", async () => {
    const responses = [await pay(order, { key: "" }), await capture(order, { key: "" }), await refund(1, { key: "" })];
    expect(responses.map(verdict)).toEqual(Array(3).fill([400, "missing_idempotency_key"]));
  });

  test("a missing secret is named before anything is pending, and the same key works once it is set", async () => {
    vi.stubEnv("STRIPE_API_KEY_SECRET", "shop/not-set-yet");
    const response = await pay(order);
    expect(verdict(response)).toEqual([503, "payments_not_configured"]);
    expect(await stateOf(order)).toEqual(UNTOUCHED);
    expect(response.body.detail).toContain("shop/not-set-yet");
    localSecrets.set("shop/not-set-yet", "sk_test_sandbox\n");
    expect((await pay(order)).status).toBe(201);
  });

  test("a wrong API key is never taken for a decline", async () => {
    await pay(order, { payment_method: "pm_sandbox_dropReply" });
    localSecrets.set("shop/wrong", "sk_test_wrong");
    vi.stubEnv("STRIPE_API_KEY_SECRET", "shop/wrong");
    expect(verdict(await pay(order, { payment_method: "pm_sandbox_dropReply" }))).toEqual(UNKNOWN);
    expect(await reconcileAfter(61 * MINUTE)).toEqual({ settled: 0, unresolved: 1 });
    vi.unstubAllEnvs();
    expect(await deliverLast()).toBe(200);
    expect(await stateOf(order)).toEqual(PAID);
  });
});

describe("capturing", () => {
  const CAPTURED = { ...PAID, ledger: ["authorization", "charge"], events: ["authorized", "succeeded"] };
  const authorize = (id = order, options = {}) => pay(id, { capture: false, ...options });

  test("an authorisation holds the order, and only its capture pays it", async () => {
    expect(verdict(await authorize())).toEqual([201, "authorized"]);
    expect(await stateOf(order)).toMatchObject({ order: "payment_pending", events: ["authorized"] });
    expect(await stored((options) => pay(order, options))).toEqual([409, "payment_in_progress"]);
    expect(await stored((options) => capture(order, options))).toEqual([200, "succeeded"]);
    expect(await stored((options) => capture(order, options))).toEqual([409, "already_captured"]);
    expect(await stateOf(order)).toEqual(CAPTURED);
    expect((await payments.eventsOf(order)).map(({ subjectversion }) => subjectversion)).toEqual([1, 2]);
  });

  test("one key captures two orders, and five keys capture one order once", async () => {
    const orders = [order, await newOrder(), await newOrder()];
    for (const id of orders) await authorize(id);
    await capture(orders[1]);
    await capture(orders[2], { body: {} });
    expect(await statusesAtOnce((options) => capture(order, options))).toEqual([
      [200, "succeeded"],
      ...Array(4).fill([409, "already_captured"]),
    ]);
    for (const id of orders) expect(await stateOf(id)).toEqual(CAPTURED);
  });

  test("there must be an authorisation", async () => {
    expect(await stored((options) => capture(order, options))).toEqual([409, "not_authorized"]);
    await authorize(order, { payment_method: DECLINED });
    expect(verdict(await capture(order))).toEqual([409, "not_authorized"]);
  });

  test("a capture whose reply is lost is found, though the provider remembers no key", async () => {
    sandbox.keyLifeMs = 0;
    await authorize();
    failNext("capture", "drop-reply");
    expect(verdict(await capture(order))).toEqual(UNKNOWN);
    expect(verdict(await capture(order))).toEqual([200, "succeeded"]);
    expect(await stateOf(order)).toEqual(CAPTURED);
  });

  test.each(["drop-request", "error-before"])("the reconciler carries a capture through after %s", async (fault) => {
    await authorize();
    failNext("capture", fault);
    await capture(order);
    await reconcileAfter(2 * MINUTE);
    expect((await stateOf(order)).payments).toEqual(["capturing"]);
    await reconcileAfter(14 * MINUTE);
    expect(await stateOf(order)).toEqual(CAPTURED);
    expect(verdict(await capture(order))).toEqual([200, "succeeded"]);
  });

  test("a 500 that the provider replays to the reconciler too is raised, and a person's capture ends it", async () => {
    const { provider_reference } = (await authorize()).body;
    failNext("capture", "error-before");
    await capture(order);
    failNext("capture", "error-before");
    await reconcileAfter(16 * MINUTE);
    expect(await reconcileAfter(45 * MINUTE)).toEqual({ settled: 0, unresolved: 1 });
    expect(verdict(await capture(order))).toEqual(UNKNOWN);
    sandbox.account.capture(sandbox.account.intent(provider_reference));
    expect(verdict(await capture(order))).toEqual([200, "succeeded"]);
    expect(await stateOf(order)).toEqual(CAPTURED);
  });

  test("a capture that the provider refuses is a stored 402 that lets the authorisation go", async () => {
    await authorize();
    vi.spyOn(sandbox.account, "capture").mockImplementation(() => {
      throw new ApiError(402, "card_error", "card_declined", "The card was declined.");
    });
    expect((await capture(order)).body).toMatchObject({ status: 402, failure_code: "card_declined" });
    expect((await stateOf(order)).order).toBe("failed");
    expect(webhooksOf(order).at(-1).type).toBe("payment_intent.canceled");
  });

  test("an expired authorisation fails the order and frees the reference", async () => {
    await authorize(order, { reference: order });
    passTime(8 * DAY);
    expect(verdict(await capture(order))).toEqual([402, "payment_declined"]);
    expect((await pay(order, { reference: order, ...newKey() })).status).toBe(201);
  });

  test("the retry of a capture never touches a newer authorisation", async () => {
    await authorize();
    failNext("capture", "drop-request");
    await capture(order);
    await reconcileAfter(8 * DAY);
    await authorize(order, newKey());
    expect(verdict(await capture(order))).toEqual([402, "payment_declined"]);
    expect(await stateOf(order)).toMatchObject({ order: "payment_pending", payments: ["authorized", "failed"] });
  });
});

describe("refunding", () => {
  const REFUNDED = {
    order: "paid",
    payments: ["refunded"],
    ledger: ["charge", "refund"],
    events: ["refunded", "succeeded"],
  };
  const paid = async (options?) => (await pay(order, options)).body;

  test("five keys refund a payment once, and its reference stays used", async () => {
    const { payment_id } = await paid({ reference: order });
    expect(await statusesAtOnce((options) => refund(payment_id, options))).toEqual([
      [200, "refunded"],
      ...Array(4).fill([409, "already_refunded"]),
    ]);
    expect(await stored((options) => refund(payment_id, options))).toEqual([409, "already_refunded"]);
    expect(await stateOf(order)).toEqual(REFUNDED);
    expect(verdict(await pay(await newOrder(), { reference: order }))).toEqual([409, "reference_already_used"]);
  });

  test("an authorisation cannot be refunded", async () => {
    const { payment_id } = await paid({ capture: false });
    expect(await stored((options) => refund(payment_id, options))).toEqual([409, "not_refundable"]);
  });

  test("asking for part of the money moves none", async () => {
    const { payment_id } = await paid();
    expect(verdict(await refund(payment_id, { body: { amount: 1 } }))).toEqual([422, "invalid_payload"]);
    for (const path of [`/payments/${payment_id}/refund`, `/orders/${order}/capture`]) {
      expect(verdict(await payments.post(`${path}?amount=1`, { user: "alice payments/refund" }))).toEqual([
        422,
        "unexpected_query",
      ]);
    }
    expect(await stateOf(order)).toEqual(PAID);
  });

  test("each event has the key of the request that asked for it, although the reconciler recorded it", async () => {
    const { payment_id } = await paid({ capture: false });
    for (const [operation, send] of [
      ["capture", () => capture(order)],
      ["refund", () => refund(payment_id)],
    ]) {
      failNext(operation, "drop-reply");
      await send();
      await reconcileAfter(16 * MINUTE);
    }
    expect((await payments.eventsOf(order)).map((event) => event.idempotencykey)).toEqual([order, "capture", "refund"]);
  });

  test("the reconciler follows a pending payment that was charged, and then refunded in the dashboard", async () => {
    failNext("confirm", "drop-reply");
    await pay(order);
    const [{ provider_reference }] = await payments.paymentsOf(order);
    sandbox.account.refund(sandbox.account.intent(provider_reference), new URLSearchParams(), false);
    await reconcileAfter(16 * MINUTE);
    expect(await stateOf(order)).toEqual(REFUNDED);
  });

  test.each(["drop-request", "drop-reply", "error-before", "error-after", "record-late"])(
    "after %s there is one refund, though the provider remembers no key",
    async (fault) => {
      sandbox.keyLifeMs = 0;
      const { payment_id } = await paid();
      failNext("refund", fault);
      expect(verdict(await refund(payment_id))).toEqual(UNKNOWN);
      passTime(MINUTE);
      expect(verdict(await refund(payment_id))).toEqual([200, "refunded"]);
      expect(await stateOf(order)).toEqual(REFUNDED);
    },
  );

  test("the reconciler carries a refund through, and a call still on its way adds none", async () => {
    const { payment_id } = await paid();
    const inFlight = payments.holdNext("refund");
    const first = refund(payment_id);
    await inFlight.reached;
    await reconcileAfter(16 * MINUTE);
    expect(await stateOf(order)).toEqual(REFUNDED);
    inFlight.open();
    await first;
    expect(verdict(await refund(payment_id))).toEqual([200, "refunded"]);
    expect(await stateOf(order)).toEqual(REFUNDED);
  });

  test("a refund that the provider refuses is a stored 402, whoever hears it first", async () => {
    const { payment_id } = await paid();
    failNext("refund", "drop-request");
    await refund(payment_id);
    failNext("refund", "decline");
    await reconcileAfter(16 * MINUTE);
    expect((await refund(payment_id)).body).toMatchObject({ status: 402, failure_code: "charge_disputed" });
    expect((await stateOf(order)).ledger).toEqual(["charge"]);

    const other = (await pay(await newOrder())).body.payment_id;
    failNext("refund", "decline");
    expect(await stored((options) => refund(other, options))).toEqual([402, "refund_failed"]);
    expect(verdict(await refund(other, newKey()))).toEqual([402, "refund_failed"]);
  });

  test("a pending refund is a 202, and webhooks tell how it ends and if the bank sends it back", async () => {
    const { payment_id, provider_reference } = await paid({ payment_method: "pm_card_pendingRefund" });
    expect(verdict(await refund(payment_id))).toEqual([202, "refunding"]);
    sandbox.account.finishRefund(provider_reference, "succeeded");
    expect(await deliverLast()).toBe(200);
    expect(await stateOf(order)).toEqual(REFUNDED);
    sandbox.account.finishRefund(provider_reference, "failed");
    for (const event of webhooksOf(order).reverse()) await deliver(event);
    expect(await stateOf(order)).toMatchObject({ events: ["refund_failed", "refunded", "succeeded"] });
  });

  test("a refund made in the provider's dashboard is learned, unless it is partial", async () => {
    const { provider_reference } = await paid();
    const refundByHand = (form) => sandbox.account.refund(sandbox.account.intent(provider_reference), form, false);
    refundByHand(new URLSearchParams({ amount: "1" }));
    expect(await deliverLast()).toBe(200);
    expect((await stateOf(order)).payments).toEqual(["succeeded"]);
    refundByHand(new URLSearchParams());
    expect(await deliverLast()).toBe(200);
    expect((await stateOf(order)).payments).toEqual(["refunded"]);
  });

  test("a refund made in the dashboard is followed to its end, although its events do not name the payment", async () => {
    const { provider_reference } = await paid({ payment_method: "pm_card_pendingRefund" });
    sandbox.account.refund(sandbox.account.intent(provider_reference), new URLSearchParams(), false);
    expect(await deliverLast()).toBe(200);
    expect((await stateOf(order)).payments).toEqual(["succeeded"]);
    sandbox.account.finishRefund(provider_reference, "succeeded");
    expect(await deliverLast()).toBe(200);
    expect(await stateOf(order)).toEqual(REFUNDED);
    sandbox.account.finishRefund(provider_reference, "failed");
    expect(await deliverLast()).toBe(200);
    expect((await stateOf(order)).payments).toEqual(["refund_failed"]);
  });
});

describe("a webhook", () => {
  let event: object;
  beforeEach(async () => {
    failNext("confirm", "drop-reply");
    await pay(order);
    event = webhooksOf(order).at(-1);
  });

  async function expectToChangeNothing(send, status) {
    expect((await send()).status).toEqual(status);
    expect((await stateOf(order)).payments).toEqual(["pending"]);
    expect((await deliver(event)).status).toBe(200);
    expect(await stateOf(order)).toEqual(PAID);
  }
  const about = (changes) => ({ ...event, data: { object: { ...event.data.object, ...changes } } });

  test("without a signature is refused", () => expectToChangeNothing(() => deliver(event, { headers: {} }), 400));

  test("without a body is refused", () => expectToChangeNothing(() => deliver(event, { body: undefined }), 400));

  test("whose bytes were changed is refused", () =>
    expectToChangeNothing(() => deliver(event, { body: JSON.stringify(event) }), 400));

  test("signed long ago is refused", () => {
    const old = sandbox.webhook(event);
    passTime(6 * MINUTE);
    return expectToChangeNothing(() => deliver(event, old), 400);
  });

  test("is verified when it arrives in base64", async () => {
    const { headers } = sandbox.webhook(event);
    await deliver(event, { headers: { ...headers, "Content-Type": "application/octet-stream" } });
    expect(await stateOf(order)).toEqual(PAID);
  });

  test.each([
    ["another system's intent", { id: "pi_other", metadata: {} }],
    ["a refund of an intent that the account lacks", { object: "refund", payment_intent: "pi_other", metadata: {} }],
    ["an unknown payment", { id: "pi_other", metadata: { payment_id: randomUUID() } }],
    ["another intent that names this payment", { id: "pi_other" }],
  ])("about %s is acknowledged and ignored", (_what, changes) =>
    expectToChangeNothing(() => deliver(about(changes)), 200),
  );

  test("that cannot be checked with the provider is to be sent again", () => {
    failNext("retrieve", "error-before");
    return expectToChangeNothing(() => deliver(event), 500);
  });

  test("names its secret when that is missing", () =>
    expectToChangeNothing(async () => {
      vi.stubEnv("STRIPE_WEBHOOK_SECRET", "shop/no-webhook-secret");
      const response = await deliver(event).finally(vi.unstubAllEnvs);
      expect((await response.json()).detail).toContain("shop/no-webhook-secret");
      return response;
    }, 503));
});

test("an OAuth client is one customer: it orders and pays once, and reads what it made", async () => {
  const user = "partner-app";
  async function send(name, path, body) {
    const event = httpApiEvent({ path, key: `${order} ${name}`, body, user });
    event.requestContext.authorizer.jwt.claims.client_id = user;
    const [first, retry] = [await payments.shop.invoke(name, event), await payments.shop.invoke(name, event)];
    expect([first.statusCode, retry.body, isReplay(retry)]).toEqual([201, first.body, true]);
    return bodyOf(first);
  }
  const items = [{ sku: "A", qty: 1, price: TOTAL }];
  const { order_id } = await send("CreateOrder", "/orders", {
    customer_id: 1,
    items,
    shipping_address: "Jl. Melati 10",
  });
  await send("CreatePayment", "/payments", {
    order_id,
    amount: TOTAL,
    currency: "IDR",
    payment_method: "pm_card_visa",
  });
  expect(await stateOf(order_id, user)).toEqual(PAID);
});
