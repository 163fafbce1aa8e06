import { randomUUID } from "node:crypto";
import { DynamoDB, PutItemCommand } from "@aws-sdk/client-dynamodb";
import axios from "axios";
import { item, PutItemCommand as Put, string, Table, Entity as ToolboxEntity } from "dynamodb-toolbox";
import dynamoose from "dynamoose";
import { Entity } from "electrodb";
import { idempotent, idempotentBatch } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { crashAtEveryStep, httpApiEvent, sqsEvent } from "lambda-idempotency-kit/testing";
import { expect, test } from "vitest";
import { setUpCapture, startProvider } from "./bed.ts";
import { orderService } from "./order-service.ts";

const { TableName, local, options, db, put, ordersFor } = await setUpCapture();
const lowLevel = new DynamoDB(local.clientConfig);

const electro = new Entity(
  {
    model: { entity: "order", version: "1", service: "shop" },
    attributes: { id: { type: "string" }, key: { type: "string" } },
    indexes: { byId: { pk: { field: "id", composite: ["id"] } } },
  },
  { client: db, table: TableName },
);
const toolbox = new ToolboxEntity({
  name: "order",
  table: new Table({ name: TableName, partitionKey: { name: "id", type: "string" }, documentClient: db }),
  schema: item({ id: string().key(), key: string() }),
});
dynamoose.aws.ddb.set(lowLevel);
const model = dynamoose.model("Order", { id: String, key: String });
new dynamoose.Table(TableName, [model], { create: false, waitForActive: false });

const withNewId = (write) => async (key) => {
  const id = randomUUID();
  await write({ id, key });
  return id;
};

function crash(place, more) {
  const handler = async ({ headers }) => ({ statusCode: 201, body: await place(headers["idempotency-key"]) });
  return crashAtEveryStep({
    handler: idempotent(handler, { ...options, capture: awsSdk(), ...more }),
    event: (key) => httpApiEvent({ key, body: {} }),
    async check({ key, responses }) {
      const orders = await ordersFor(key);
      expect(orders).toHaveLength(1);
      for (const { body } of responses) expect(body).toBe(orders[0].id);
    },
    checkStuck: async ({ key }) => expect((await ordersFor(key)).length).toBeLessThan(2),
  });
}

test.each([
  [
    "the low-level client",
    withNewId(({ id, key }) =>
      lowLevel.send(new PutItemCommand({ TableName, Item: { id: { S: id }, key: { S: key } } })),
    ),
  ],
  ["the document client", withNewId(put)],
  ["ElectroDB", withNewId((order) => electro.create(order).go())],
  ["DynamoDB-Toolbox", withNewId((order) => toolbox.build(Put).item(order).send())],
  ["Dynamoose", withNewId((order) => model.create(order))],
  ["another module, three calls deep", orderService(local.clientConfig, TableName).place],
])("a handler that makes a random id on %s makes one order, whatever fails", async (_name, place) => {
  const report = await crash(place);
  expect(report).toEqual({ calls: expect.any(Array), runs: 4 * report.calls.length, atomic: true });
});

test("the same handler without capture is held by a death, and doubles its order if it may be rerun", async () => {
  expect((await crash(withNewId(put), { capture: undefined })).held).toContain(
    `dies after call 2, PutItem ${TableName}`,
  );
  const rerun = { capture: undefined, afterCrash: "rerun" };
  await expect(crash(withNewId(put), rerun)).rejects.toThrow(/length of 1 but got 2/);
});

test("each record of a batch makes one order, whatever fails", async () => {
  const report = await crashAtEveryStep({
    handler: idempotentBatch(({ body }) => withNewId(put)(body), {
      ...options,
      operation: "consume",
      capture: awsSdk(),
      onError() {},
    }),
    event: (key) => sqsEvent([`${key} a`, `${key} b`]),
    async check({ key }) {
      for (const name of ["a", "b"]) expect(await ordersFor(`${key} ${name}`)).toHaveLength(1);
    },
  });
  expect(report).toMatchObject({ atomic: true, runs: 16 });
});

test.each([
  ["fetch", (url, body) => fetch(url, { method: "POST", body })],
  ["axios", (url, body) => axios.post(url, body, { proxy: false })],
])("a handler that charges through %s is reported where it steps aside, and never repeats", async (_name, charge) => {
  const provider = await startProvider();
  const report = await crash(async (key) => {
    const id = await withNewId(put)(key);
    await charge(provider.url, key).catch(() => {});
    return id;
  });
  expect(report).toMatchObject({ atomic: false, steppedAside: expect.stringMatching(/^POST to 127.0.0.1/) });
  expect(report.calls.map((call) => call.split(" ")[0])).toEqual([
    "PutItem",
    "TransactWriteItems",
    "POST",
    "UpdateItem",
  ]);
  expect(report.held).toContain("dies after call 3, POST /");
  expect(report.runs + report.held.length).toBe(16);
  const charged = provider.requests.map(({ body }) => body);
  expect(charged).toEqual([...new Set(charged)]);
});
