import { IdempotencyConfig, makeIdempotent } from "@aws-lambda-powertools/idempotency";
import { DynamoDBPersistenceLayer } from "@aws-lambda-powertools/idempotency/dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { expect, test } from "vitest";
import { post, setUpKit } from "../support/kit.ts";

// Powertools' table has the same key as the orders table.
const { local, options, ordersTable: tableName } = await setUpKit();

test("the two deploys of a move from Powertools run no key twice", async () => {
  let runs = 0;
  const handler = async () => ({ statusCode: 201, body: `run ${++runs}` });
  const before = makeIdempotent(handler, {
    persistenceStore: new DynamoDBPersistenceLayer({ tableName, clientConfig: local.clientConfig }),
    config: new IdempotencyConfig({ eventKeyJmesPath: 'headers."idempotency-key"' }),
  });
  const [during, after] = [idempotent(before, options), idempotent(handler, options)];

  const bodies = [];
  for (const [deploy, key] of [
    [before, "old"],
    [during, "old"],
    [during, "new"],
    [after, "old"],
    [after, "new"],
  ])
    bodies.push((await post(deploy, { key })).body);
  expect(bodies).toEqual(["run 1", "run 1", "run 2", "run 1", "run 2"]);
});
