import { randomUUID as newId } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { App, Stack } from "aws-cdk-lib";
import { AttributeType, Table, TableV2 } from "aws-cdk-lib/aws-dynamodb";
import { Code, Function as LambdaFunction, Runtime } from "aws-cdk-lib/aws-lambda";
import { IdempotencyStore } from "lambda-idempotency-kit/cdk";
import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { resolveTemplates } from "../support/cloud/templates.ts";
import { bodyOf } from "../support/kit.ts";
import { ok, setUpCapture } from "./bed.ts";

vi.stubEnv("CDK_VALIDATION", "false");
const { TableName, captured, lock, stored } = await setUpCapture();

const outdir = mkdtempSync(join(tmpdir(), "captured-tables-"));
afterAll(() => rmSync(outdir, { recursive: true }));
const app = new App({ outdir });
const [data, api] = [new Stack(app, "Data"), new Stack(app, "Api")];
const text = (name) => ({ name, type: AttributeType.STRING });
const store = new IdempotencyStore(data, "Keys");
const orders = new Table(data, "Orders", { partitionKey: text("id") });
const lines = new TableV2(data, "Lines", {
  partitionKey: text("pk"),
  sortKey: { name: "sk", type: AttributeType.NUMBER },
});
const fn = new LambdaFunction(api, "Handler", {
  code: Code.fromInline("//"),
  handler: "index.handler",
  runtime: Runtime.NODEJS_24_X,
});
store.grantCapture(fn, orders);
store.grantCapture(fn, lines, Table.fromTableName(api, "Legacy", "legacy"));
lines.addGlobalSecondaryIndex({ indexName: "byTag", partitionKey: text("tag") });
app.synth();

const { resources } = resolveTemplates(outdir, { prefix: "", endpoint: "" });
const { Variables } = resources.find(({ id }) => id.startsWith("Handler") && !id.includes("Role")).Environment;
const declared = JSON.parse(Variables.IDEMPOTENCY_TABLE_KEYS);

test("`grantCapture` names the keys of each table that the app defines, with an index that is added later", () => {
  expect(declared).toEqual([
    { table: expect.stringMatching(/^Orders\w+$/), key: [["id", "S"]], indexes: [] },
    {
      table: expect.stringMatching(/^Lines\w+$/),
      key: [
        ["pk", "S"],
        ["sk", "N"],
      ],
      indexes: [[["tag", "S"]]],
    },
  ]);
  expect(Variables.IDEMPOTENCY_TABLE).toMatch(/^Keys/);
});

test("it grants reads and checks on every table, and no write", () => {
  const { Statement } = resources.find(({ PolicyDocument }) => PolicyDocument).PolicyDocument;
  const onTables = Statement.filter(({ Resource }) => !`${Resource}`.includes("Keys"));
  const actions = ["dynamodb:GetItem", "dynamodb:ConditionCheckItem", "dynamodb:DescribeTable"];
  expect(onTables.map(({ Action }) => Action)).toEqual([actions, actions, actions]);
});

test.each([
  ["the variable, capture does not call", JSON.stringify([{ ...declared[0], table: TableName }]), []],
  ["a garbled variable, capture calls", "{", ["DescribeTable"]],
])("with %s DescribeTable", async (_name, variable, described) => {
  vi.stubEnv("IDEMPOTENCY_TABLE_KEYS", variable);
  onTestFinished(() => vi.stubEnv("IDEMPOTENCY_TABLE_KEYS", undefined));
  const id = newId();
  const { run, calls } = captured(() => lock(id).then(async () => ok({ early: await stored(id) })));
  expect(bodyOf(await run())).toEqual({});
  expect(calls).toEqual(["PutItem", ...described, "GetItem", "TransactWriteItems"]);
});
