// Handlers come from the imported kit. What they use, and what runs them, comes from the required one.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import { PutCommand, ScanCommand } from "@aws-sdk/lib-dynamodb";
import { IdempotencyError, idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { UnfinishedError } from "lambda-idempotency-kit/client";

const require = createRequire(import.meta.url);
const required = require("lambda-idempotency-kit");
const capture = require("lambda-idempotency-kit/capture");
const { idempotentFetch } = require("lambda-idempotency-kit/client");
const { resumer } = require("lambda-idempotency-kit/resume");
const { crashAtEveryStep, httpApiEvent, lambdaContext, startDynamoDbLocal } = require("lambda-idempotency-kit/testing");

const local = await startDynamoDbLocal();
Object.assign(process.env, local.env);
const TableName = await local.createTable({
  TableName: "rows",
  KeySchema: [{ AttributeName: "id", KeyType: "HASH" }],
  AttributeDefinitions: [{ AttributeName: "id", AttributeType: "S" }],
});
const event = (key) => httpApiEvent({ key });
const save = (key) => local.client.send(new PutCommand({ TableName, Item: { id: randomUUID(), key } }));
const count = async (key) =>
  (await local.client.send(new ScanCommand({ TableName }))).Items.filter((row) => row.key === key).length;

// An error of either copy is an error of the other, and no other error is.
assert.throws(required.currentRequest, (error) => error instanceof IdempotencyError);
assert.ok(new IdempotencyError("invalid_options", "") instanceof required.IdempotencyError);
assert.ok(!(new Error() instanceof IdempotencyError));
assert.ok(!(new IdempotencyError("invalid_options", "") instanceof class extends IdempotencyError {}));
const unavailable = async () => new Response(null, { status: 503 });
await assert.rejects(
  idempotentFetch(local.endpoint, { method: "POST", fetch: unavailable, retries: 0 }),
  (error) => error instanceof UnfinishedError,
);

// One copy's capture is the other's: its gate, its `uncaptured`, and its crash test.
for (const option of [awsSdk(), capture.awsSdk()]) {
  const handler = idempotent(
    async () => {
      const { key } = required.currentRequest();
      await save(key);
      await capture.uncaptured(() => save(`audit ${key}`));
      return { statusCode: key.startsWith("fails") ? 500 : 201 };
    },
    { capture: option, observe() {} },
  );
  const key = `fails ${randomUUID()}`;
  await handler(event(key), lambdaContext());
  assert.deepEqual({ orders: await count(key), audits: await count(`audit ${key}`) }, { orders: 0, audits: 1 });
  await crashAtEveryStep({ handler, event, check: async (run) => assert.equal(await count(run.key), 1) });
}

// One copy's resumer finishes the other's request.
const topUp = idempotent(
  async () => {
    const once = required.currentRequest();
    await once.step("charge", { run: () => "charged", recover: () => ({ done: "charged" }) });
    if (once.attempt === 1) return { statusCode: 500 };
    once.put({ TableName, Item: { id: randomUUID(), key: once.key } });
    return { statusCode: 201 };
  },
  { operation: "top-up", resumable: true, observe() {} },
);
await topUp(event("abandoned"), lambdaContext());
await resumer([topUp], { minAgeSeconds: 0 })({}, lambdaContext());
assert.equal(await count("abandoned"), 1);

console.log(JSON.stringify({ isOneCopy: required.idempotent === idempotent }));
await local.stop();
