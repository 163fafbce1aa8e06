// One unchanged handler, wrapped with and without capture, and failed at each of its calls in each way.
import { randomUUID } from "node:crypto";
import { PutCommand, ScanCommand } from "@aws-sdk/lib-dynamodb";
import { type IdempotencyOptions, idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { crashAtEveryStep, type DynamoDbLocal, httpApiEvent } from "lambda-idempotency-kit/testing";

export interface Doubles {
  faults: number;
  /** The faults after which the customer had more orders than one, or none. */
  wrong: number;
}

export async function crashOneHandler(local: DynamoDbLocal): Promise<{ wrapped: Doubles; captured: Doubles }> {
  const { client, table } = local;
  const TableName = await local.createTable({
    TableName: "OneLineOrders",
    AttributeDefinitions: [{ AttributeName: "id", AttributeType: "S" }],
    KeySchema: [{ AttributeName: "id", KeyType: "HASH" }],
  });

  async function createOrder(event: { body?: string }): Promise<{ statusCode: number; body: string }> {
    const order = { ...JSON.parse(`${event.body}`), id: randomUUID() };
    await client.send(new PutCommand({ TableName, Item: order }));
    return { statusCode: 201, body: JSON.stringify(order) };
  }

  async function crash(capture?: IdempotencyOptions["capture"]): Promise<Doubles> {
    let wrong = 0;
    const { runs } = await crashAtEveryStep({
      handler: idempotent(createOrder, { client, table, capture, observe() {} }),
      event: (key) => httpApiEvent({ path: "/orders", key, body: { customer: key } }),
      async check({ key }) {
        const { Items = [] } = await client.send(new ScanCommand({ TableName, ConsistentRead: true }));
        if (Items.filter(({ customer }) => customer === key).length !== 1) wrong++;
      },
    });
    return { faults: runs, wrong };
  }

  return { wrapped: await crash(), captured: await crash(awsSdk()) };
}
