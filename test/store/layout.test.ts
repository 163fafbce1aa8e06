import { randomBytes } from "node:crypto";
import { PutCommand } from "@aws-sdk/lib-dynamodb";
import { describe, expect, test } from "vitest";
import { bodyOf, isReplay, passTime, post, scan } from "../support/kit.ts";
import { setUpWatchedKit } from "../support/watching.ts";

const { local, wrap, now, ordersFor } = await setUpWatchedKit();

describe.each([
  { partitionKey: "PK", sortKey: "SK", ttlAttribute: "ttl" },
  { partitionKey: "pk", sortKey: "sk" },
  { partitionKey: "key", ttlAttribute: "purge at" },
  { partitionKey: "tenant", sortKey: "format", ttlAttribute: "ttl" },
])("in a shared table with %j", async (shape) => {
  const { partitionKey, sortKey, ttlAttribute = "expiresAt" } = shape;
  const keys = [partitionKey, sortKey].filter(Boolean);
  const name = await local.createTable({
    TableName: `app-${randomBytes(4).toString("hex")}`,
    KeySchema: keys.map((AttributeName, at) => ({ AttributeName, KeyType: at ? "RANGE" : "HASH" })),
    AttributeDefinitions: [
      ...keys.map((AttributeName) => ({ AttributeName, AttributeType: "S" })),
      { AttributeName: "status", AttributeType: "N" },
    ],
    GlobalSecondaryIndexes: [
      {
        IndexName: "by-status",
        KeySchema: [{ AttributeName: "status", KeyType: "HASH" }],
        Projection: { ProjectionType: "ALL" },
      },
    ],
  });
  const table = { name, ...shape };
  const send = (handler?, request = {}) => post(wrap(handler, { table }), { key: now.key, ...request });

  test("a key is released, taken over, replayed, checked and expired", async () => {
    await send(async () => ({ statusCode: 500 }));
    const first = await send();
    expect((await send()).body).toBe(first.body);
    expect(bodyOf(await send(undefined, { body: {} })).status).toBe(409);
    passTime(86_402_000);
    expect(isReplay(await send())).toBe(false);
    expect(await ordersFor(now.key)).toHaveLength(2);
  });

  test("a large response replays, and every item of the kit's has the prefix and a TTL", async () => {
    const own = Object.fromEntries(keys.map((key) => [key, "order#1"]));
    await local.client.send(new PutCommand({ TableName: name, Item: own }));
    const large = async () => ({ statusCode: 200, body: randomBytes(500_000).toString("base64") });
    const first = await send(large);
    expect((await send(large)).body === first.body).toBe(true);
    const items = await scan(local, name);
    expect(items.filter((item) => !item[partitionKey].startsWith("idempotency#") || !item[ttlAttribute])).toEqual([
      own,
    ]);
  });
});
