// What a careful handler looks like without the kit: it refuses to charge a paid order, and ignores Idempotency-Key.
import { randomUUID } from "node:crypto";
import { GetCommand, PutCommand } from "@aws-sdk/lib-dynamodb";
import type { LocalRoutes } from "lambda-idempotency-kit/local";
import Stripe from "stripe";
import { dynamoDb } from "../../functions/shared/dynamodb.ts";
import { environment } from "../../functions/shared/environment.ts";
import { type ApiEvent, type ApiResponse, json } from "../../functions/shared/http.ts";
import { SANDBOX_API_KEY } from "../local/sandbox/sandbox.ts";

export const unprotectedRoutes: LocalRoutes = { "POST /orders": createOrder, "POST /payments": createPayment };

async function createOrder(event: ApiEvent): Promise<ApiResponse> {
  const Item = { ...JSON.parse(`${event.body}`), order_id: randomUUID(), status: "created" };
  await dynamoDb.send(new PutCommand({ TableName: environment("UNPROTECTED_ORDERS_TABLE"), Item }));
  return json(201, { order_id: Item.order_id });
}

async function createPayment(event: ApiEvent): Promise<ApiResponse> {
  const { order_id, amount, currency, payment_method } = JSON.parse(`${event.body}`);
  const TableName = environment("UNPROTECTED_ORDERS_TABLE");
  const { Item } = await dynamoDb.send(new GetCommand({ TableName, Key: { order_id }, ConsistentRead: true }));
  if (Item?.status === "paid") return json(200, { status: "succeeded" });
  try {
    await sandboxClient().paymentIntents.create({ amount, currency, payment_method, confirm: true });
  } catch {
    return json(502, { message: "The provider did not answer." });
  }
  await dynamoDb.send(new PutCommand({ TableName, Item: { ...Item, status: "paid" } }));
  return json(201, { status: "succeeded" });
}

function sandboxClient(): Stripe {
  const { hostname: host, port } = new URL(environment("STRIPE_API_URL"));
  const httpClient = Stripe.createFetchHttpClient();
  return new Stripe(SANDBOX_API_KEY, {
    host,
    port,
    protocol: "http",
    httpClient,
    maxNetworkRetries: 0,
    telemetry: false,
  });
}
