import { randomUUID } from "node:crypto";
import { IdempotencyConfig, makeIdempotent } from "@aws-lambda-powertools/idempotency";
import { DynamoDBPersistenceLayer } from "@aws-lambda-powertools/idempotency/dynamodb";
import { type DynamoDBClient, PutItemCommand } from "@aws-sdk/client-dynamodb";
import { marshall } from "@aws-sdk/util-dynamodb";
import type { APIGatewayProxyEventV2, Context } from "aws-lambda";
import { type IdempotencyOptions, idempotent } from "lambda-idempotency-kit";
import { httpApiEvent } from "lambda-idempotency-kit/testing";

export type Handler = (
  event: APIGatewayProxyEventV2,
  context: Context,
) => Promise<{ statusCode: number; body: string }>;

export interface Tables {
  keys: string;
  outbox: string;
  powertools: string;
  orders: string;
}

export type Contender = "unprotected" | "powertools" | "watched" | "kit" | "at-commit" | "cache" | "with event";

const ORDER = {
  items: [{ sku: "SKU-001", qty: 2, price: 15000 }],
  shipping_address: "Jl. Melati No. 10",
};

/** The same handler each time: it reads the body, stores one small order whatever the size of that, and answers 201. */
export function contenders(client: DynamoDBClient, tables: Tables): Record<Contender, Handler> {
  const created = (order_id: string): Awaited<ReturnType<Handler>> => ({
    statusCode: 201,
    body: JSON.stringify({ order_id, status: "created" }),
  });

  const unprotected: Handler = async (event, _context) => {
    const { customer_id } = JSON.parse(`${event.body}`);
    const id = randomUUID();
    await client.send(new PutItemCommand({ TableName: tables.orders, Item: marshall({ id, customer_id, ...ORDER }) }));
    return created(id);
  };

  const kit = (options: IdempotencyOptions, emits = false): Handler =>
    idempotent(
      async (_event, { idempotency: once }) => {
        const { customer_id } = once.input as { customer_id: number };
        const id = randomUUID();
        once.put({ TableName: tables.orders, Item: { id, customer_id, ...ORDER } });
        if (emits) once.emit("order.created", { order_id: id });
        return created(id);
      },
      { client, table: tables.keys, outboxTable: tables.outbox, ...options },
    );

  return {
    unprotected,
    powertools: inPowertools(unprotected, client, tables),
    watched: idempotent(unprotected, { client, table: tables.keys }),
    kit: kit({}),
    "at-commit": kit({ reserve: "at-commit" }),
    cache: kit({ cache: true }),
    "with event": kit({}, true),
  };
}

/** With payload validation and a tenant in the key, as the kit has. */
export function inPowertools(handler: Handler, client: DynamoDBClient, tables: Tables): Handler {
  return makeIdempotent(handler, {
    persistenceStore: new DynamoDBPersistenceLayer({ tableName: tables.powertools, awsSdkV3Client: client }),
    config: new IdempotencyConfig({
      eventKeyJmesPath: '[requestContext.authorizer.jwt.claims.sub, headers."idempotency-key"]',
      payloadValidationJmesPath: "powertools_json(body)",
      throwOnNoIdempotencyKey: true,
    }),
  });
}

/** An order with as many different items as make `bytes` of JSON. */
export function orderBody(bytes = 0): string {
  const items: string[] = [];
  for (let length = 80; length < bytes || !items.length; ) {
    const at = items.length;
    const item = JSON.stringify({ sku: `SKU-${`${at}`.padStart(6, "0")}`, qty: 1 + (at % 9), price: 15000 + at });
    length += item.length + 1;
    items.push(item);
  }
  return `{"customer_id":123,"shipping_address":"Jl. Melati No. 10","items":[${items}]}`;
}

export function newRequest(body: string = orderBody()): APIGatewayProxyEventV2 {
  return httpApiEvent({ path: "/orders", key: randomUUID(), body });
}
