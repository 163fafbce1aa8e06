import { randomUUID } from "node:crypto";
import middy from "@middy/core";
import urlencodeBodyParser from "@middy/http-urlencode-body-parser";
import { idempotency, idempotent } from "lambda-idempotency-kit";
import Stripe from "stripe";
import { describe, expect, test } from "vitest";
import { gate } from "../support/faults.ts";
import { deliver, dropReply, serveWithFaults } from "../support/flaky-network.ts";
import { setUpKit } from "../support/kit.ts";

const kit = await setUpKit();
const payment = { amount: 1200, currency: "eur", metadata: { note: "crème & sugar" } };

async function stripeFor(handler, faults) {
  const { url, seen } = await serveWithFaults(handler, faults);
  const { hostname: host, port } = new URL(url);
  const stripe = new Stripe("sk_test_local", { host, port, protocol: "http", telemetry: false, maxNetworkRetries: 5 });
  return { intents: stripe.paymentIntents, seen };
}

describe.each([
  ["the wrapper", (run) => idempotent(run, kit.options)],
  ["Middy with a form parser", (run) => middy(run).use(urlencodeBodyParser()).use(idempotency(kit.options))],
])("Stripe's SDK, against %s", (_name, protect) => {
  test("ends with one effect through its own retries when the first reply is dropped", async () => {
    const inputs = [];
    const handler = protect((event, context) => {
      inputs.push(context.idempotency.input);
      return kit.createOrder(event, context);
    });
    const { intents, seen } = await stripeFor(handler, [dropReply]);
    const intent = await intents.create(payment);

    expect(seen.map(({ headers }) => headers["content-type"])).toEqual(
      Array(2).fill("application/x-www-form-urlencoded"),
    );
    expect(inputs).toEqual([expect.objectContaining({ amount: "1200", currency: "eur" })]);
    expect(intent.lastResponse.headers["idempotent-replayed"]).toBe("true");
    expect(await kit.ordersFor(seen[0].key)).toEqual([{ id: intent.id, key: seen[1].key }]);
  });

  test("waits out a request in progress", async () => {
    const door = gate();
    const { intents, seen } = await stripeFor(
      protect((...call) => door.pass().then(() => kit.createOrder(...call))),
      [
        (response, run) => door.reached.then(() => response.destroy(), run()),
        (response, run) => deliver(response, run).then(door.open),
      ],
    );
    const intent = await intents.create(payment);
    expect(seen.length).toBeGreaterThan(2);
    expect(await kit.ordersFor(seen[0].key)).toEqual([{ id: intent.id, key: seen[0].key }]);
  });

  test("throws on a mismatch, and does not retry it", async () => {
    const { intents, seen } = await stripeFor(protect(kit.createOrder));
    const idempotencyKey = randomUUID();
    await intents.create(payment, { idempotencyKey });
    await expect(intents.create({ ...payment, amount: 1 }, { idempotencyKey })).rejects.toMatchObject({
      statusCode: 409,
      code: "idempotency_key_reused_with_different_payload",
    });
    expect(seen).toHaveLength(2);
    expect(await kit.ordersFor(idempotencyKey)).toHaveLength(1);
  });
});
