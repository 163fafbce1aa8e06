import { randomUUID } from "node:crypto";
import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { afterCall, evaluateGet, locate, schemaOf, untouched } from "../../../lib/capture/expressions/index.ts";
import { TABLES } from "../differential/requests.ts";

/** DynamoDB Local with no SDK in between, as the evaluator sees it. A refusal is `{ error, Item }`. */
export async function setUpWire() {
  const local = await startDynamoDbLocal();
  async function call(operation, input) {
    const response = await fetch(local.endpoint, {
      method: "POST",
      headers: {
        "content-type": "application/x-amz-json-1.0",
        "x-amz-target": `DynamoDB_20120810.${operation}`,
        authorization: "AWS4-HMAC-SHA256 Credential=local/20260101/local/dynamodb/aws4_request, Signature=0",
      },
      body: JSON.stringify(input),
    });
    const body = await response.json();
    return response.ok ? body : { error: body.__type.split("#")[1], ...(body.Item && { Item: body.Item }) };
  }
  const tables = {};
  const schemas = {};
  for (const [name, definition] of Object.entries(TABLES)) {
    const TableName = `${name}-${randomUUID()}`;
    await call("CreateTable", { ...definition, TableName, BillingMode: "PAY_PER_REQUEST" });
    tables[name] = TableName;
    schemas[TableName] = schemaOf((await call("DescribeTable", { TableName })).Table);
  }
  return {
    call,
    tables,
    schemas,
    clientConfig: local.clientConfig,
    stop: local.stop,
    read: async ({ TableName, Key }) => (await call("GetItem", { TableName, Key, ConsistentRead: true })).Item,
    store: ({ TableName, Key }, Item) =>
      Item ? call("PutItem", { TableName, Item }) : call("DeleteItem", { TableName, Key }),
  };
}

/** The get's answer after a write's `outcome`, and the one action that then commits both. Empty if the kit is unsure. */
export function readBack(outcome, stored, get, schema) {
  const written = afterCall(untouched(get.TableName, locate(get, schema).key, stored), outcome);
  const read = evaluateGet(get, written.image, schema);
  const held = read.kind === "read" ? afterCall(written, read) : read;
  return held.kind === "held" ? { item: read.item, commit: held.commit } : {};
}
