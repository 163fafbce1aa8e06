import { beforeEach, describe, expect, test, vi } from "vitest";
import { dynamoDb } from "../../../../functions/shared/dynamodb.ts";
import { gate } from "../../../support/faults.ts";
import { passTime } from "../../../support/kit.ts";
import { DECLINED, FAILED, MINUTE, PAID, setUpPayments, UNKNOWN, verdict } from "../../../support/payments.ts";

const payments = await setUpPayments();
const { sandbox, newOrder, pay, stateOf, failNext, holdNext, deliver, webhooksOf, reconcileAfter } = payments;
const CREATED = [201, "succeeded"];

let order: string;
beforeEach(async () => {
  order = await newOrder();
});

async function deliverAll(events = webhooksOf(order)) {
  for (const event of events) expect((await deliver(event)).status).toBe(200);
}

/** Fires the timer of Stripe's SDK once the money has moved, instead of waiting its six seconds. */
async function payUntilTimeout() {
  const timers = vi.spyOn(globalThis, "setTimeout");
  const charges = sandbox.ledger.length;
  const response = pay(order);
  await expect.poll(() => sandbox.ledger.length, { interval: 5, timeout: 60_000 }).toBe(charges + 1);
  const [timeOut] = timers.mock.calls.findLast(([, delayMs]) => delayMs === 6000);
  timeOut();
  return response;
}

/** Holds the shop's next request to DynamoDB whose body matches. */
function freezeBefore(pattern) {
  const door = gate();
  const passes = [door.pass];
  const { requestHandler } = dynamoDb.config;
  const handle = requestHandler.handle.bind(requestHandler);
  vi.spyOn(requestHandler, "handle").mockImplementation(async (request, options) => {
    if (pattern.test(new TextDecoder().decode(request.body))) await passes.pop()?.();
    return handle(request, options);
  });
  return door;
}

test("a machine that was paused past its step's timeout makes no call when it wakes", async () => {
  const read = freezeBefore(/(?=.*"ConsistentRead":true).*"Key":\{"payment_id"/);
  sandbox.chooseFault = vi.fn();
  const paused = pay(order);
  await read.reached;
  passTime(9000);
  read.open();
  expect(verdict(await paused)).toEqual(UNKNOWN);
  expect(sandbox.chooseFault.mock.calls).toEqual([]);
  expect(verdict(await pay(order))).toEqual(CREATED);
});

describe.each([
  ["on", 86_400_000],
  ["off", 0],
])("with the provider's deduplication %s, there is one charge", (_mode, keyLifeMs) => {
  beforeEach(() => {
    sandbox.keyLifeMs = keyLifeMs;
  });

  test("for a duplicate that follows", async () => {
    const [first, second] = [await pay(order), await pay(order)];
    expect(verdict(first)).toEqual(CREATED);
    expect(second.status).toBe(201);
    expect(second.body).toEqual(first.body);
    expect(second.isReplay).toBe(true);
    expect(await stateOf(order)).toEqual(PAID);
  });

  test("for ten duplicates at once", async () => {
    const responses = await Promise.all(Array.from({ length: 10 }, () => pay(order)));
    const ran = responses.filter(({ isReplay, body }) => !isReplay && body.code !== "request_in_progress");
    expect(ran.map(verdict)).toEqual([CREATED]);
    expect(await stateOf(order)).toEqual(PAID);
  });

  test("for ten different keys at once", async () => {
    const responses = await Promise.all(Array.from({ length: 10 }, (_, at) => pay(order, { key: `${order}-${at}` })));
    expect(responses.map(({ status }) => status).sort()).toEqual([201, ...Array(9).fill(409)]);
    expect(await stateOf(order)).toEqual(PAID);
  });

  test("when the key comes back with another amount", async () => {
    await pay(order);
    expect(verdict(await pay(order, { amount: 1 }))).toEqual([409, "idempotency_key_reused_with_different_payload"]);
    expect(await stateOf(order)).toEqual(PAID);
  });

  test.each(["stall", "drop-reply", "error-after"])("after %s once the provider has charged", async (fault) => {
    failNext("confirm", fault);
    const first = await (fault === "stall" ? payUntilTimeout() : pay(order));
    expect([...verdict(first), first.headers.get("Retry-After")]).toEqual([...UNKNOWN, "1"]);
    expect(await stateOf(order)).toEqual({ ...PAID, order: "payment_pending", payments: ["pending"], events: [] });
    expect(verdict(await pay(order, { key: `${order}-2` }))).toEqual([409, "payment_in_progress"]);
    expect(verdict(await pay(order))).toEqual(CREATED);
    expect(await stateOf(order)).toEqual(PAID);
  });

  test.each(["drop-request", "drop-reply", "error-before", "error-after", "rate-limit"])(
    "and no wait, after %s while the payment is opened",
    async (fault) => {
      failNext("create", fault);
      expect(verdict(await pay(order))).toEqual(UNKNOWN);
      expect(verdict(await pay(order))).toEqual(CREATED);
      await deliverAll();
      expect(await stateOf(order)).toEqual(PAID);
    },
  );

  test.each(["drop-request", "rate-limit"])("after %s before the provider has charged", async (fault) => {
    failNext("confirm", fault);
    expect(verdict(await pay(order))).toEqual(UNKNOWN);
    passTime(MINUTE);
    expect(verdict(await pay(order))).toEqual(CREATED);
    expect(await stateOf(order)).toEqual(PAID);
  });

  test("when the provider records it long after the settling time", async () => {
    sandbox.lateMs = 30 * MINUTE;
    failNext("confirm", "record-late");
    expect(verdict(await pay(order))).toEqual(UNKNOWN);
    expect(verdict(await pay(order))).toEqual(UNKNOWN);
    await reconcileAfter(20 * MINUTE);
    expect(verdict(await pay(order))).toEqual(UNKNOWN);
    expect((await stateOf(order)).payments).toEqual(["pending"]);
    passTime(11 * MINUTE);
    expect(verdict(await pay(order))).toEqual(CREATED);
    expect(await stateOf(order)).toEqual(PAID);
  });

  test("when the first call is still on its way as a retry finds nothing, and arrives after the second", async () => {
    const inFlight = holdNext("confirm");
    const first = pay(order);
    await inFlight.reached;
    passTime(28_000);
    expect(verdict(await pay(order))).toEqual(UNKNOWN);
    passTime(MINUTE);
    expect(verdict(await pay(order))).toEqual(CREATED);
    inFlight.open();
    await first;
    expect(await stateOf(order)).toEqual(PAID);
  });

  test("when the webhook comes days late, and the retry after the key's seven days", async () => {
    failNext("confirm", "drop-reply");
    await pay(order);
    passTime(8 * 24 * 60 * MINUTE);
    await deliverAll();
    expect(await stateOf(order)).toEqual(PAID);
    expect(verdict(await pay(order))).toEqual(CREATED);
    expect(await stateOf(order)).toEqual(PAID);
  });
});

describe.each([
  ["a charge", "pm_card_visa", CREATED, PAID],
  ["a decline", DECLINED, [402, "payment_declined"], FAILED],
])("%s whose reply was lost has one final state and one event", (_what, payment_method, answer, state) => {
  const ways = {
    retry: () => pay(order, { payment_method }),
    webhook: () => deliverAll([...webhooksOf(order).reverse(), ...webhooksOf(order)]),
    reconciler: () => reconcileAfter(16 * MINUTE),
  };
  beforeEach(async () => {
    failNext("confirm", "drop-reply");
    expect(verdict(await ways.retry())).toEqual(UNKNOWN);
  });

  test.each([
    "retry webhook reconciler",
    "retry reconciler webhook",
    "webhook retry reconciler",
    "webhook reconciler retry",
    "reconciler retry webhook",
    "reconciler webhook retry",
  ])("in the order %s", async (names) => {
    for (const name of names.split(" ")) {
      await ways[name]();
      expect(await stateOf(order)).toEqual(state);
    }
    expect(verdict(await ways.retry())).toEqual(answer);
    const [payment] = await payments.paymentsOf(order);
    expect(await payments.eventsOf(order)).toMatchObject([
      {
        tenant: expect.stringMatching(/alice$/),
        idempotencykey: order,
        subject: payment.payment_id,
        subjectversion: 1,
        data: { payment_id: payment.payment_id },
      },
    ]);
  });

  test.each([
    ["retry", "webhook"],
    ["webhook", "retry"],
    ["webhook", "reconciler"],
    ["reconciler", "retry"],
  ])("when the %s is about to commit as the %s does", async (loser, winner) => {
    const commit = freezeBefore(/:seenVersion/);
    const overtaken = ways[loser]();
    await commit.reached;
    await ways[winner]();
    commit.open();
    await overtaken;
    expect(verdict(await ways.retry())).toEqual(answer);
    expect(await stateOf(order)).toEqual(state);
  });
});

test("a webhook that comes before the provider's reply costs the client nothing", async () => {
  const saving = freezeBefore(/succeeded/);
  const response = pay(order);
  await saving.reached;
  await deliverAll();
  expect(await stateOf(order)).toEqual(PAID);
  saving.open();
  expect(verdict(await response)).toEqual(CREATED);
  expect(await stateOf(order)).toEqual(PAID);
});

test.each([
  ["a payment", undefined, () => pay(order), CREATED],
  ["a capture", { capture: false }, () => payments.capture(order), [200, "succeeded"]],
  ["a refund", {}, ({ payment_id }) => payments.refund(payment_id), [200, "refunded"]],
])(
  "a webhook that settles %s between the request's last read and its commit costs the client nothing",
  async (_what, earlier, send, answer) => {
    const payment = earlier && (await pay(order, earlier)).body;
    const commit = freezeBefore(/:seenVersion/);
    const response = send(payment);
    await commit.reached;
    await deliverAll();
    const settled = await stateOf(order);
    sandbox.chooseFault = vi.fn();
    commit.open();
    expect(verdict(await response)).toEqual(answer);
    expect(sandbox.chooseFault.mock.calls).toEqual([]);
    expect(await stateOf(order)).toEqual({ ...settled, payments: [answer[1]] });
  },
);

test("a webhook that comes before the charge settles nothing", async () => {
  const inFlight = holdNext("confirm");
  const response = pay(order);
  await inFlight.reached;
  await deliverAll();
  expect((await stateOf(order)).payments).toEqual(["pending"]);
  inFlight.open();
  expect(verdict(await response)).toEqual(CREATED);
  expect(await stateOf(order)).toEqual(PAID);
});

describe("the reconciler", () => {
  const ABANDONED = { code: "payment_declined", failure_code: "abandoned" };

  test.each([
    ["create", "drop-reply"],
    ["confirm", "drop-request"],
    ["confirm", "error-before"],
  ])("frees the order and reference of a client that left after %s met %s", async (operation, fault) => {
    failNext(operation, fault);
    await pay(order, { reference: order });
    expect(await reconcileAfter(14 * MINUTE)).toEqual({ settled: 0, unresolved: 0 });
    expect(await reconcileAfter(2 * MINUTE)).toEqual({ settled: 1, unresolved: 0 });
    expect(await stateOf(order)).toEqual(FAILED);
    expect(verdict(await pay(order, { key: `${order}-2`, reference: order }))).toEqual(CREATED);
    expect((await pay(order, { reference: order })).body).toMatchObject(ABANDONED);
    expect(await stateOf(order)).toMatchObject({ order: "paid", ledger: ["charge"] });
  });

  test.each([
    ["a call still on its way", "confirm", () => holdNext("confirm")],
    ["an attempt frozen before its call", "create", () => freezeBefore(/SET provider_reference/)],
  ])("gives up only in a way that %s cannot undo", async (_what, operation, hold) => {
    failNext(operation, "drop-request");
    await pay(order);
    passTime(16 * MINUTE);
    const held = hold();
    const retry = pay(order);
    await held.reached;
    expect((await reconcileAfter(0)).settled).toBe(1);
    held.open();
    expect((await retry).body).toMatchObject(ABANDONED);
    expect(await stateOf(order)).toEqual(FAILED);
  });

  test.each([
    ["create", () => freezeBefore(/:seenVersion/)],
    ["confirm", () => holdNext("cancel")],
  ])("does not give up on a client that comes back at that moment, having lost a %s", async (operation, hold) => {
    failNext(operation, "drop-request");
    await pay(order);
    const givingUp = hold();
    const run = reconcileAfter(16 * MINUTE);
    await givingUp.reached;
    failNext("confirm", "drop-reply");
    expect(verdict(await pay(order))).toEqual(UNKNOWN);
    givingUp.open();
    await run;
    expect(verdict(await pay(order))).toEqual(CREATED);
    expect(await stateOf(order)).toEqual(PAID);
  });

  test("ends a charge whose 500 the provider replays, which is never sent under another key", async () => {
    failNext("confirm", "error-before");
    await pay(order);
    passTime(MINUTE);
    expect(verdict(await pay(order))).toEqual(UNKNOWN);
    await reconcileAfter(15 * MINUTE);
    expect([(await pay(order)).body, await stateOf(order)]).toMatchObject([ABANDONED, FAILED]);
  });

  test("raises what it cannot learn after an hour, keeps it pending, and settles the others", async () => {
    const other = await newOrder();
    for (const id of [order, other]) await pay(id, { payment_method: "pm_sandbox_dropReply" });
    const [{ provider_reference }] = await payments.paymentsOf(order);
    sandbox.chooseFault = ({ intent }) => (intent === provider_reference ? "error-before" : undefined);
    expect(await reconcileAfter(59 * MINUTE)).toEqual({ settled: 1, unresolved: 0 });
    expect(await reconcileAfter(2 * MINUTE)).toEqual({ settled: 0, unresolved: 1 });
    expect(verdict(await pay(order, { payment_method: "pm_sandbox_dropReply" }))).toEqual(UNKNOWN);
    expect((await stateOf(order)).payments).toEqual(["pending"]);

    sandbox.chooseFault = () => undefined;
    expect(await reconcileAfter(MINUTE)).toEqual({ settled: 1, unresolved: 0 });
    expect(await stateOf(order)).toEqual(PAID);
    expect(await stateOf(other)).toEqual(PAID);
  });
});
