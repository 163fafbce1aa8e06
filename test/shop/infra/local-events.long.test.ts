import { randomUUID } from "node:crypto";
import { mkdtemp, readdir, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PutCommand } from "@aws-sdk/lib-dynamodb";
import { redriveEvent } from "lambda-idempotency-kit/outbox";
import { afterAll, expect, test, vi } from "vitest";
import "../../../infra/local/quiet.ts";
import { listen } from "../../../infra/local/listen.ts";
import { startShop } from "../../../infra/local/shop.ts";
import { eventually, sqsRecord } from "../../support/events.ts";
import { scan } from "../../support/kit.ts";

const TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736";
const printed = [];
const webhooks = [];
const print = (line) => printed.push(line);
const onWebhook = (webhook) => webhooks.push(webhook);
const dataFolder = await mkdtemp(join(tmpdir(), "local-events-"));
const shop = await startShop({ print, dataFolder, tablePrefix: `${randomUUID()}-`, events: { onWebhook } });
afterAll(async () => {
  await shop.stop();
  await rm(dataFolder, { recursive: true });
});

async function call(user, path, body?) {
  const headers = {
    Authorization: `Bearer ${user}`,
    "Content-Type": "application/json",
    "Idempotency-Key": randomUUID(),
    traceparent: `00-${TRACE_ID}-00f067aa0ba902b7-01`,
  };
  return (await fetch(shop.url + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) })).json();
}

const order = (user) =>
  call(user, "/orders", { customer_id: 1, items: [{ sku: "A", qty: 1, price: 500 }], shipping_address: "1 Road" });
const webhookFor = (order_id, type) =>
  eventually(() => {
    const found = webhooks.find(({ event }) => event.data.order_id === order_id && event.type === type);
    expect(found).toBeDefined();
    return found;
  });
const shipmentsOf = async (orderId) =>
  (await scan(shop.dynamoDb, process.env.SHIPMENTS_TABLE)).filter(({ order_id }) => order_id === orderId);
const queued = (name) => readdir(join(dataFolder, "queues", name));
const drained = () =>
  eventually(async () => expect([...(await queued("Shipments")), ...(await queued("Webhooks"))]).toEqual([]));

async function paidOrder(user) {
  const { order_id } = await order(user);
  await call(user, "/payments", {
    order_id,
    amount: 500,
    currency: "USD",
    payment_method: "pm_card_visa",
    reference: `😀\uffff ${order_id}`,
  });
  const shipped = await webhookFor(order_id, "shipment.created");
  return { order_id, shipped, paid: (await webhookFor(order_id, "payment.succeeded")).event };
}

test("a paid order gets one shipment, in the trace of its request, however often its event comes", async () => {
  const { order_id, shipped, paid } = await paidOrder("alice");
  expect((await call("alice", `/orders/${order_id}`)).shipment_id).toBe(shipped.event.data.shipment_id);
  expect(paid.data.reference).toBe(`😀\uffff ${order_id}`);
  expect(shipped.headers.traceparent).toContain(TRACE_ID);

  const { client, outboxTable } = shop.dynamoDb;
  await redriveEvent(paid.id, { client, outboxTable });
  expect((await shop.events.sweep()).sent).toBeGreaterThan(0);
  const anotherEvent = sqsRecord({ ...paid, id: randomUUID() });
  expect(await shop.invoke("CreateShipment", { Records: [anotherEvent] })).toEqual({ batchItemFailures: [] });
  await drained();
  expect(await shipmentsOf(order_id)).toMatchObject([{ shipping_address: "1 Road" }]);
  expect(printed.filter((line) => line.includes(`payment.succeeded ${paid.id}`))).toHaveLength(1);
});

test("an event cannot ship another tenant's order", async () => {
  const { order_id } = await order("alice");
  const { paid } = await paidOrder("bob");
  const record = sqsRecord({ ...paid, id: randomUUID(), data: { ...paid.data, order_id } });
  vi.spyOn(console, "error").mockImplementationOnce(() => {});
  expect((await shop.invoke("CreateShipment", { Records: [record] })).batchItemFailures).toHaveLength(1);
  expect(await shipmentsOf(order_id)).toEqual([]);
});

test("each tenant's webhooks reach its own endpoint, and print as plain text", async () => {
  for (const user of ["carol", "a/b%2F?c", "d\u009b31m"]) {
    const { tenant } = await webhookFor((await order(user)).order_id, "order.created");
    expect(tenant).toBe(`jwt|https://issuer.example|${user}`);
  }
  expect(webhooks.filter(({ tenant, event }) => tenant !== event.tenant)).toEqual([]);
  expect(printed.join("")).not.toMatch(/\p{Cc}/u);
});

test("an endpoint that an operator set, and that failed, gets the webhook again", async () => {
  const ids = [];
  const endpoint = await listen(
    createServer(({ headers }, response) => response.writeHead(ids.push(headers["webhook-id"]) > 1 ? 204 : 503).end()),
  );
  const Item = { tenant: "jwt|https://issuer.example|erin", url: endpoint.url };
  await shop.dynamoDb.client.send(new PutCommand({ TableName: process.env.WEBHOOK_ENDPOINTS_TABLE, Item }));
  await order("erin");
  await eventually(() => expect(ids).toEqual([ids[0], ids[0]]));
  await drained();
  await endpoint.stop();
});

test("GET / lists the routes, and says how to sign in", async () => {
  const { routes, authorization } = await (await fetch(shop.url)).json();
  expect(routes).toEqual(expect.arrayContaining(["POST /orders", "POST /payments/{id}/refund", "GET /openapi.json"]));
  expect(authorization).toContain("Bearer NAME");
});
