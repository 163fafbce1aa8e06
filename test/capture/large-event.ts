// Run by large-event.long.test.ts in a small heap. A handler spoils a 6 MB input, loses a race, and runs again.
import { randomUUID } from "node:crypto";
import { inspect } from "node:util";
import { DynamoDBClient, PutItemCommand } from "@aws-sdk/client-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { awsSdk, uncaptured } from "lambda-idempotency-kit/capture";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";

const [item, last, TableName] = process.argv.slice(2);
const client = new DynamoDBClient({});
const lock = { TableName, Item: { id: { S: randomUUID() } }, ConditionExpression: "attribute_not_exists(id)" };
const seen = [];

async function spoil(_event, { idempotency: { input } }) {
  seen.push({ length: input.length, first: JSON.stringify(input[0]), last: inspect(input.pop()) });
  input[0] = "spoiled";
  await client.send(new PutItemCommand(lock)).catch(() => {});
  if (seen.length === 1) await uncaptured(() => client.send(new PutItemCommand(lock)));
  return { statusCode: 200 };
}

const body = `[${`${item},`.repeat(6e6 / (item.length + 1))}${last}]`;
const handler = idempotent(spoil, { capture: awsSdk(), client, observe() {} });
const context = { ...lambdaContext(), getRemainingTimeInMillis: () => 100_000 };
const { statusCode } = await handler(httpApiEvent({ path: "/", key: randomUUID(), body }), context);
console.log(JSON.stringify({ statusCode, seen }));
