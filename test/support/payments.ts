import { randomUUID } from "node:crypto";
import { paginateScan } from "@aws-sdk/lib-dynamodb";
import { afterAll, afterEach, beforeEach, expect, vi } from "vitest";
import { Sandbox } from "../../infra/local/sandbox/sandbox.ts";
import { startShop } from "../../infra/local/shop.ts";
import { gate } from "./faults.ts";
import { passTime, scan } from "./kit.ts";

export const MINUTE = 60_000;
export const TOTAL = 15_000_000;
export const STAFF = "sam payments/refund";
export const DECLINED = "pm_card_visa_chargeDeclined";
export const UNKNOWN = [503, "outcome_unknown"];

/** The status, and the problem's code or the payment's status. */
export const verdict = ({ status, body }) => [status, body.code ?? body.status];

export function shopClient(url) {
  async function send(method, path, { user = "alice", key = randomUUID(), body = undefined, headers: more = {} } = {}) {
    const response = await fetch(`${url}${path}`, {
      method,
      headers: { Authorization: `Bearer ${user}`, "Content-Type": "application/json", "Idempotency-Key": key, ...more },
      body: body && JSON.stringify(body),
    });
    const { status, headers } = response;
    return { status, headers, body: await response.json(), isReplay: headers.has("Idempotent-Replayed") };
  }
  const client = {
    get: (path, options?) => send("GET", path, options),
    post: (path, options?) => send("POST", path, options),
    async newOrder(user?, currency?, price = TOTAL) {
      const body = {
        customer_id: 1,
        currency,
        items: [{ sku: "A", qty: 1, price }],
        shipping_address: "Jl. Melati 10",
      };
      return (await client.post("/orders", { user, body })).body.order_id;
    },
    /** Under the order's id as its key, unless another is given: a second call is a retry. */
    pay(order_id, { key = order_id, user = undefined, headers = {}, ...changes } = {}) {
      const body = { order_id, amount: TOTAL, currency: "IDR", payment_method: "pm_card_visa", ...changes };
      return client.post("/payments", { key, user, body, headers });
    },
    capture: (orderId, options?) => client.post(`/orders/${orderId}/capture`, { key: "capture", ...options }),
    refund: (paymentId, options?) =>
      client.post(`/payments/${paymentId}/refund`, { key: "refund", user: STAFF, ...options }),
  };
  return client;
}

/** The shop, with webhooks and the reconciler in the test's hands. After each test, the books must balance. */
export async function setUpPayments() {
  const shop = await startShop({ events: false, payments: { webhooks: false } });
  const { sandbox } = shop.payments;
  const client = shopClient(shop.url);
  const allPayments = () => scan(shop.dynamoDb, process.env.PAYMENTS_TABLE);
  /** The server filters, so that a test does not read every earlier test's items. */
  async function mentioning(TableName, name, text) {
    const filter = { ExpressionAttributeNames: { "#name": name }, ExpressionAttributeValues: { ":text": text } };
    const input = { TableName, ConsistentRead: true, FilterExpression: "contains(#name, :text)", ...filter };
    const items = [];
    for await (const page of paginateScan({ client: shop.dynamoDb.client }, input)) items.push(...page.Items);
    return items;
  }
  const paymentsOf = (orderId) => mentioning(process.env.PAYMENTS_TABLE, "order_id", orderId);
  const reconcile = () => shop.invoke("ReconcilePayments", {});
  const deliver = async (event, changes = {}) =>
    fetch(`${shop.url}/webhooks/stripe`, { method: "POST", ...sandbox.webhook(event), ...changes });
  const moved = (orderId) =>
    sandbox.ledger.filter(({ intent }) => sandbox.account.intent(intent).metadata.order_id === orderId);
  const eventsOf = async (orderId) =>
    (await mentioning(shop.dynamoDb.outboxTable, "event", orderId))
      .map((item) => JSON.parse(item.event))
      .filter(({ type, data }) => type.startsWith("payment.") && data.order_id === orderId)
      .sort((one, other) => one.subjectversion - other.subjectversion);

  afterAll(shop.stop);
  // The gateway prints what an attempt throws once a test has let its time run out.
  beforeEach(() => void vi.spyOn(console, "error").mockImplementation(() => {}));
  afterEach(async () => {
    vi.restoreAllMocks();
    vi.unstubAllEnvs();
    const { chooseFault, keyLifeMs, lateMs } = new Sandbox();
    Object.assign(sandbox, { chooseFault, keyLifeMs, lateMs });
    const payments = await allPayments();
    const charged = sandbox.ledger.filter(({ type, payment_id }) => type === "charge" && payment_id);
    const paid = payments.filter(({ status, amount }) => amount && /^(succeeded|refund)/.test(status));
    expect(charged.map(({ payment_id, intent }) => `${payment_id} ${intent}`).sort()).toEqual(
      paid.map(({ payment_id, provider_reference }) => `${payment_id} ${provider_reference}`).sort(),
    );
    expect(payments.filter(({ unsettled_shard }) => unsettled_shard)).toEqual([]);
  });

  return {
    ...client,
    shop,
    sandbox,
    deliver,
    eventsOf,
    paymentsOf,
    webhooksOf: (orderId) =>
      sandbox.events.filter(
        ({ data: { object } }) =>
          sandbox.account.intent(object.payment_intent ?? object.id).metadata.order_id === orderId,
      ),
    resumeAfter(ms) {
      passTime(ms);
      return shop.invoke("ResumePayments", {});
    },
    reconcileAfter(ms) {
      passTime(ms);
      return reconcile();
    },
    /** All that has come of an order: its status, its payments', the money that moved, and the events. */
    async stateOf(orderId, user?) {
      return {
        order: (await client.get(`/orders/${orderId}`, { user })).body.status,
        payments: (await paymentsOf(orderId)).map(({ status }) => status).sort(),
        ledger: moved(orderId).map(({ type }) => type),
        events: (await eventsOf(orderId)).map(({ type }) => type.slice("payment.".length)).sort(),
      };
    },
    failNext(operation, fault) {
      const faults = [fault];
      sandbox.chooseFault = (call) => (call.operation === operation ? faults.pop() : undefined);
    },
    /** Keeps the next such call on its way to the provider, until the gate opens. */
    holdNext(operation) {
      const door = gate();
      const passes = [door.pass];
      sandbox.chooseFault = (call) => (call.operation === operation ? passes.pop()?.() : undefined);
      return door;
    },
  };
}

export const PAID = { order: "paid", payments: ["succeeded"], ledger: ["charge"], events: ["succeeded"] };
export const FAILED = { order: "failed", payments: ["failed"], ledger: [], events: ["failed"] };
export const UNTOUCHED = { order: "created", payments: [], ledger: [], events: [] };
