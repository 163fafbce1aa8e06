import { DescribeTableCommand } from "@aws-sdk/client-dynamodb";
import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { expect, test } from "vitest";

test("DynamoDB Local stops although an index is still waiting to be built", async () => {
  const { endpoint, client, createTable, stop } = await startDynamoDbLocal({ endpoint: "" });
  // Their outboxes' streams take all of its threads.
  for (let made = 0; made < 12; made++) await startDynamoDbLocal({ endpoint });
  const TableName = await createTable({
    TableName: "old-idempotency",
    KeySchema: [{ AttributeName: "pk", KeyType: "HASH" }],
    AttributeDefinitions: [{ AttributeName: "pk", AttributeType: "S" }],
  });
  await startDynamoDbLocal({ endpoint, tablePrefix: TableName.replace(/idempotency$/, "") });
  const { Table } = await client.send(new DescribeTableCommand({ TableName }));
  expect(Table.GlobalSecondaryIndexes).toMatchObject([{ IndexStatus: "CREATING" }]);

  await stop();
  await expect(fetch(endpoint)).rejects.toMatchObject({ cause: { code: "ECONNREFUSED" } });
});
