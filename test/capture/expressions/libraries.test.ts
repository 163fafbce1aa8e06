import { DynamoDB } from "@aws-sdk/client-dynamodb";
import { DynamoDBDocumentClient } from "@aws-sdk/lib-dynamodb";
import * as toolbox from "dynamodb-toolbox";
import dynamoose from "dynamoose";
import { Entity } from "electrodb";
import { afterAll, beforeEach, expect, test } from "vitest";
import { evaluateWrite, locate } from "../../../lib/capture/expressions/index.ts";
import { comparable } from "../differential/values.ts";
import { setUpWire } from "./wire.ts";

const { call, read, stop, tables, schemas, clientConfig } = await setUpWire();
afterAll(stop);
const TableName = tables.ranged;
const schema = schemas[TableName];

let evaluated = [];
beforeEach(() => {
  evaluated = [];
});

/** A client that shows each write to the evaluator, then to DynamoDB Local, and notes both answers. */
function watchedClient() {
  const requestHandler = {
    async handle({ headers, body }) {
      const [, operation] = headers["x-amz-target"].split(".");
      const input = JSON.parse(new TextDecoder().decode(body));
      const slot = { TableName, Key: locate(input, schema).key };
      const ours = evaluateWrite(operation.replace("Item", ""), input, await read(slot), schema);
      const reply = await call(operation, input);
      evaluated.push({ input, ours, theirs: { ...reply, item: await read(slot) } });
      return { response: { statusCode: 200, headers: {}, body: Buffer.from(JSON.stringify(reply)) } };
    },
  };
  return new DynamoDB({ ...clientConfig, requestHandler });
}

function expectAllAnswered(count) {
  expect(evaluated).toHaveLength(count);
  for (const { input, ours, theirs } of evaluated) {
    const { kind, reason, attributes: Attributes, item } = ours;
    expect(comparable({ kind, reason, Attributes, item }), JSON.stringify(input)).toEqual(
      comparable({ kind: "applied", ...theirs }),
    );
  }
}

test("ElectroDB's writes are answered in process", async () => {
  const orders = new Entity(
    {
      model: { entity: "order", version: "1", service: "shop" },
      attributes: {
        id: { type: "string" },
        line: { type: "number" },
        status: { type: "string" },
        note: { type: "string" },
        total: { type: "number" },
        visits: { type: "number" },
        labels: { type: "set", items: "string" },
        history: { type: "list", items: { type: "string" } },
        address: { type: "map", properties: { city: { type: "string" }, floor: { type: "number" } } },
      },
      indexes: {
        order: { pk: { field: "pk", composite: ["id"] }, sk: { field: "sk", composite: ["line"], cast: "number" } },
        byStatus: { index: "byTag", pk: { field: "tag", composite: ["status"] } },
      },
    },
    { table: TableName, client: DynamoDBDocumentClient.from(watchedClient()) },
  );
  const key = { id: "electro", line: 1 };
  const order = { ...key, status: "new", note: "Zoë", total: 9.5, labels: ["a"], history: ["made"] };

  await orders.create({ ...order, address: { city: "Oslo", floor: 1 } }).go();
  await orders
    .patch(key)
    .set({ status: "paid" })
    .add({ visits: 1, labels: ["b"] })
    .go({ response: "all_new" });
  await orders
    .update(key)
    .subtract({ total: 0.5 })
    .append({ history: ["paid"] })
    .go({ response: "updated_new" });
  await orders
    .update(key)
    .data(({ address, history, note }, { set, add, remove, ifNotExists }) => {
      set(address.city, "Bergen");
      add(address.floor, 2);
      remove(history[0]);
      ifNotExists(note, "none");
    })
    .where(
      ({ total, status, labels, history, note }, op) =>
        `${op.between(total, 1, 10)} AND (${op.begins(status, "pa")} OR ${op.notExists(note)}) AND ` +
        `${op.notContains(labels, "z")} AND ${op.size(history)} > ${op.escape(1)} AND ${op.type(note, "S")}`,
    )
    .where(({ status }, { ne }) => ne(status, "new"))
    .go({ response: "all_old" });
  await orders
    .patch(key)
    .delete({ labels: ["a"] })
    .remove(["note"])
    .go({ response: "updated_old" });
  await orders
    .upsert({ ...order, line: 2 })
    .add({ visits: 1 })
    .go();
  await orders.put(order).go({ response: "all_old" });
  await orders.remove(key).go({ response: "all_old" });
  expectAllAnswered(8);
});

test("DynamoDB-Toolbox's writes are answered in process", async () => {
  const { item, string, number, set, list, map, $add, $sum, $subtract, $get, $append, $prepend, $delete, $remove } =
    toolbox;
  const table = new toolbox.Table({
    name: TableName,
    partitionKey: { name: "pk", type: "string" },
    sortKey: { name: "sk", type: "number" },
    documentClient: DynamoDBDocumentClient.from(watchedClient()),
  });
  const orders = new toolbox.Entity({
    name: "order",
    table,
    schema: item({
      pk: string().key(),
      sk: number().key(),
      note: string().optional(),
      total: number().optional(),
      visits: number().optional(),
      labels: set(string()).optional(),
      history: list(string()).optional(),
      address: map({ city: string(), floor: number() }).optional(),
    }),
  });
  const key = { pk: "toolbox", sk: 1 };
  const update = (changes, options = {}) =>
    orders
      .build(toolbox.UpdateItemCommand)
      .item({ ...key, ...changes })
      .options(options)
      .send();

  await orders
    .build(toolbox.PutItemCommand)
    .item({ ...key, note: "gift", total: 9.5, labels: new Set(["a"]), address: { city: "Oslo", floor: 1 } })
    .options({ condition: { attr: "pk", exists: false } })
    .send();
  await update(
    { visits: $add(1), labels: $add(new Set(["b"])), history: $append(["made"]) },
    { returnValues: "ALL_NEW" },
  );
  await update(
    { total: $sum($get("total"), 1), visits: $subtract($get("visits", 0), 1) },
    { returnValues: "UPDATED_NEW" },
  );
  await update({ history: $prepend(["seen"]), labels: $delete(new Set(["a"])) }, { returnValues: "UPDATED_OLD" });
  const condition = {
    and: [
      { attr: "total", between: [1, 20] },
      {
        or: [
          { attr: "note", beginsWith: "gi" },
          { attr: "visits", gte: { attr: "total" } },
        ],
      },
      { not: { attr: "labels", contains: "z" } },
      { attr: "address.city", in: ["Oslo", "Bergen"] },
      { size: "history", gt: 1 },
      { attr: "note", type: "S" },
    ],
  };
  await update({ note: $remove(), address: { floor: $add(2) }, history: { 0: "first" } }, { condition });
  await update({ sk: 2, total: 1 }, { returnValues: "ALL_NEW" });
  await orders.build(toolbox.DeleteItemCommand).key(key).options({ returnValues: "ALL_OLD" }).send();
  expectAllAnswered(7);
});

test("Dynamoose's writes are answered in process", async () => {
  const instance = new dynamoose.Instance();
  instance.aws.ddb.set(watchedClient());
  const attributes = {
    pk: { type: String, hashKey: true },
    sk: { type: Number, rangeKey: true },
    status: { type: String, default: "new" },
    note: String,
    total: Number,
    labels: { type: Set, schema: [String] },
    history: { type: Array, schema: [String] },
  };
  const Order = dynamoose.model("Order", new dynamoose.Schema(attributes, { timestamps: true }));
  new instance.Table(TableName, [Order], { create: false, waitForActive: false });
  const key = { pk: "dynamoose", sk: 1 };

  await Order.create({ ...key, note: "gift", total: 9.5, labels: new Set(["a"]), history: ["made"] });
  await Order.update(key, { $ADD: { total: 1, history: ["paid"], labels: new Set(["b"]) }, $SET: { status: "paid" } });
  const condition = new dynamoose.Condition()
    .where("total")
    .between(1, 20)
    .and()
    .parenthesis((either) => either.where("note").beginsWith("gi").or().where("note").not().exists())
    .and()
    .where("status")
    .in(["new", "paid"])
    .and()
    .where("note")
    .not()
    .contains("z");
  await Order.update(key, { $REMOVE: ["note"], $DELETE: { labels: new Set(["a"]) } }, { condition });
  await Order.update({ ...key, sk: 2 }, { total: 1 }, { returnValues: "UPDATED_NEW" });
  await Order.delete(key, { condition: new dynamoose.Condition().where("total").gt(1) });
  expectAllAnswered(5);
});
