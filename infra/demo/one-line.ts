// One unchanged handler, wrapped in three ways, and failed at each of its calls in each way.
import { randomUUID } from "node:crypto";
import { PutCommand, ScanCommand } from "@aws-sdk/lib-dynamodb";
import { type IdempotencyOptions, idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { crashAtEveryStep, type DynamoDbLocal, httpApiEvent } from "lambda-idempotency-kit/testing";

interface Doubles {
  faults: number;
  /** The faults after which the customer had several orders, or was answered and had none. */
  wrong: number;
  /** The faults after which the key was held or failed, and so did not run again. */
  stuck: number;
}

export type Wrappings = Record<"rerun" | "wrapped" | "captured", Doubles>;

export async function crashOneHandler(local: DynamoDbLocal): Promise<Wrappings> {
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

  async function ordersOf(key: string): Promise<number> {
    const { Items = [] } = await client.send(new ScanCommand({ TableName, ConsistentRead: true }));
    return Items.filter(({ customer }) => customer === key).length;
  }

  async function crash(options: Pick<IdempotencyOptions, "afterCrash" | "capture">): Promise<Doubles> {
    let wrong = 0;
    let stuck = 0;
    const { runs } = await crashAtEveryStep({
      handler: idempotent(createOrder, { client, table, observe() {}, ...options }),
      event: (key) => httpApiEvent({ path: "/orders", key, body: { customer: key } }),
      async check({ key }) {
        if ((await ordersOf(key)) !== 1) wrong++;
      },
      async checkStuck({ key }) {
        stuck++;
        if ((await ordersOf(key)) > 1) wrong++;
      },
    });
    return { faults: runs + stuck, wrong, stuck };
  }

  return {
    rerun: await crash({ afterCrash: "rerun" }),
    wrapped: await crash({}),
    captured: await crash({ capture: awsSdk() }),
  };
}
