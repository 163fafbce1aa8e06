import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DescribeTableCommand, DescribeTimeToLiveCommand } from "@aws-sdk/client-dynamodb";
import { App, Stack } from "aws-cdk-lib";
import { Template } from "aws-cdk-lib/assertions";
import { AttributeType, Table, TableV2 } from "aws-cdk-lib/aws-dynamodb";
import { Code, Function as LambdaFunction, Runtime } from "aws-cdk-lib/aws-lambda";
import { idempotent, idempotentBatch } from "lambda-idempotency-kit";
import { IdempotencyStore } from "lambda-idempotency-kit/cdk";
import {
  emittedEvents,
  eventBridgeEvent,
  lambdaContext,
  sqsEvent,
  startDynamoDbLocal,
} from "lambda-idempotency-kit/testing";
import { afterAll, describe, expect, test, vi } from "vitest";
import { post, setUpKit } from "../support/kit.ts";

describe("tables from a synthesized app", () => {
  const outdir = mkdtempSync(join(tmpdir(), "stack-"));
  afterAll(() => rmSync(outdir, { recursive: true }));
  const app = new App({ outdir });
  const [data, service] = [new Stack(app, "Data"), new Stack(app, "Service")];
  const partitionKey = { name: "owner", type: AttributeType.STRING };
  const sortKey = { name: "at", type: AttributeType.NUMBER };
  const ledger = new Table(data, "Ledger", { partitionKey, sortKey, timeToLiveAttribute: "until", readCapacity: 3 });
  ledger.addGlobalSecondaryIndex({ indexName: "by-time", partitionKey: sortKey });
  const named = new TableV2(service, "Named", { partitionKey, tableName: "wallets" });
  const functionWith = (id, environment) =>
    new LambdaFunction(service, id, {
      code: Code.fromInline("1"),
      handler: "a.b",
      runtime: Runtime.NODEJS_24_X,
      environment,
    });
  const fn = functionWith("One", {
    LEDGER: ledger.tableName,
    WALLETS: "wallets",
    TABLE: ledger.tableName,
    MODE: "live",
  });
  functionWith("Other", { TABLE: named.tableName });
  new IdempotencyStore(data, "Keys").grant(fn);
  app.synth();

  test("have their keys, indexes and TTL, under the variables that functions get, across stacks", async () => {
    const warn = vi.spyOn(console, "warn").mockImplementation(() => {});
    const { client, env, table, tables } = await startDynamoDbLocal({ stack: outdir });
    const { Table: made } = await client.send(new DescribeTableCommand({ TableName: env.LEDGER }));
    expect(made.AttributeDefinitions).toContainEqual({ AttributeName: "at", AttributeType: "N" });
    expect(made.GlobalSecondaryIndexes).toMatchObject([{ IndexName: "by-time" }]);
    const ttl = await client.send(new DescribeTimeToLiveCommand({ TableName: env.LEDGER }));
    expect(ttl.TimeToLiveDescription.AttributeName).toBe("until");
    expect(env.WALLETS).toMatch(/-wallets$/);
    expect(table).toMatch(/-KeysTable/);
    expect(Object.values(tables).sort()).toEqual([table, env.LEDGER, env.WALLETS].sort());
    expect(env).not.toHaveProperty("MODE");
    expect(env).not.toHaveProperty("TABLE");
    expect(warn.mock.calls).toEqual([[expect.stringContaining("TABLE is not set")]]);
    warn.mockRestore();
  });

  test.each([
    ["CDK's Template", () => Template.fromStack(data)],
    ["a template's file", () => join(outdir, "Data.template.json")],
  ])("come from %s too", async (_what, stack) => {
    const { tables } = await startDynamoDbLocal({ stack: stack() });
    expect(Object.keys(tables)).toEqual([expect.stringMatching(/^Ledger/), expect.stringMatching(/^Keys/)]);
  });

  test.each([
    ["a path that is not there", () => join(outdir, "none"), "Run `cdk synth` first"],
    ["a file that is not JSON", () => "README.md", "must be in JSON"],
    ["a stack that was not synthesized", () => data, "Template.fromStack"],
    ["a template with no table", () => ({ Resources: {} }), "has no DynamoDB table"],
    ["two stages", () => [outdir, outdir], "one stage"],
  ])("%s is refused with the cure", async (_what, stack, cure) => {
    await expect(startDynamoDbLocal({ stack: stack() })).rejects.toThrow(cure);
  });
});

test("emitted events are read back in order, and a consumer takes each once in any envelope", async () => {
  const { local, options } = await setUpKit();
  const emit = idempotent((_event, { idempotency: once }) => {
    for (const type of ["first", "second"]) once.emit(type, { key: once.key });
    return { statusCode: 201 };
  }, options);
  for (const key of ["a", "b", "a"]) await post(emit, { key });
  expect(await emittedEvents(local)).toHaveLength(4);
  expect(await emittedEvents(local, { key: "b" })).toMatchObject([{ type: "first" }, { type: "second" }]);

  const events = await emittedEvents(local, { type: "second" });
  const seen = [];
  const consume = idempotentBatch((_record, { idempotency: once }) => void seen.push(once.input.data.key), {
    ...options,
    operation: "consume",
  });
  const onBus = events.map((event) => eventBridgeEvent(event));
  for (const batch of [sqsEvent(events), sqsEvent(onBus, { receiveCount: 2 })]) {
    expect(await consume(batch, lambdaContext())).toEqual({ batchItemFailures: [] });
  }
  expect(seen).toEqual(["a", "b"]);
  expect(onBus[0]).toMatchObject({ source: "outbox", "detail-type": "second" });
});

test("a group makes a FIFO batch, in which a failure holds back what follows", async () => {
  const { options } = await setUpKit();
  const consume = idempotentBatch(({ body }) => expect(body).toBe("good"), {
    ...options,
    operation: "consume",
    onError() {},
  });
  const batch = sqsEvent(["bad", "good"], { groupId: "g" });
  expect((await consume(batch, lambdaContext())).batchItemFailures).toHaveLength(2);
});

test("a body that is not in a list, and an event with no type, are refused", () => {
  expect(() => sqsEvent({ job: 1 })).toThrow("[body]");
  expect(() => eventBridgeEvent({ job: 1 })).toThrow("`type`");
});
