// Run by Jest, with no configuration.
const { randomUUID } = require("node:crypto");
const { createServer } = require("node:http");
const { PutCommand, ScanCommand } = require("@aws-sdk/lib-dynamodb");
const { IdempotencyError, idempotent } = require("lambda-idempotency-kit");
const { awsSdk } = require("lambda-idempotency-kit/capture");
const { startLocal } = require("lambda-idempotency-kit/local");
const { exports: subpaths } = require("lambda-idempotency-kit/package.json");
const { crashAtEveryStep, httpApiEvent, lambdaContext, startDynamoDbLocal } = require("lambda-idempotency-kit/testing");

jest.setTimeout(300_000);

let local;
let TableName;
beforeAll(async () => {
  local = await startDynamoDbLocal();
  Object.assign(process.env, local.env);
  TableName = await local.createTable({
    TableName: "orders",
    KeySchema: [{ AttributeName: "id", KeyType: "HASH" }],
    AttributeDefinitions: [{ AttributeName: "id", AttributeType: "S" }],
  });
});
afterAll(() => local.stop());

const event = (key) => httpApiEvent({ key, body: { qty: 2 } });

async function ordersFor(key) {
  const { Items } = await local.client.send(new ScanCommand({ TableName }));
  return Items.filter((order) => order.key === key);
}

test.each(Object.keys(subpaths))("%s loads", (subpath) => {
  expect(Object.keys(require(`lambda-idempotency-kit${subpath.slice(1)}`))).not.toEqual([]);
});

test("a handler that stages its order survives every crash", async () => {
  const report = await crashAtEveryStep({
    handler: idempotent(async (_event, { idempotency: once }) => {
      once.put({ TableName, Item: { id: randomUUID(), key: once.key, input: once.input, bytes: Buffer.from("a") } });
      once.emit("order.created", once.input);
      return { statusCode: 201 };
    }),
    event,
    check: async ({ key }) => expect(await ordersFor(key)).toMatchObject([{ input: { qty: 2 } }]),
  });
  expect(report).toMatchObject({ runs: 8 });
});

test("a handler that calls a provider outside a step is caught", async () => {
  const charges = [];
  const provider = createServer((request, response) => response.end(`${charges.push(request.url)}`));
  await new Promise((listening) => provider.listen(0, "127.0.0.1", listening));
  const crashes = crashAtEveryStep({
    handler: idempotent(
      async (_event, { idempotency: once }) => {
        await fetch(`http://127.0.0.1:${provider.address().port}/${once.key}`, { method: "POST", body: "{}" });
        return { statusCode: 201 };
      },
      { afterCrash: "rerun" },
    ),
    event,
    check: ({ key }) => expect(charges.filter((path) => path === `/${key}`)).toHaveLength(1),
  });
  await expect(crashes.finally(() => provider.close())).rejects.toThrow(/when it freezes after call 1.* POST /s);
});

test("a large response is replayed, and a refusal is an IdempotencyError", async () => {
  const handler = idempotent(async () => randomUUID().repeat(500), { operation: "jobs.run", key: (job) => job.id });
  expect(await handler({ id: "1" }, lambdaContext())).toBe(await handler({ id: "1" }, lambdaContext()));
  await expect(handler({ id: "1", more: true }, lambdaContext())).rejects.toBeInstanceOf(IdempotencyError);
});

test("a captured handler survives every crash", async () => {
  async function createOrder({ headers }) {
    await local.client.send(new PutCommand({ TableName, Item: { id: randomUUID(), key: headers["idempotency-key"] } }));
    return { statusCode: 201 };
  }
  const report = await crashAtEveryStep({
    handler: idempotent(createOrder, { capture: awsSdk() }),
    event,
    check: async ({ key }) => expect(await ordersFor(key)).toHaveLength(1),
  });
  expect(report.runs).toBeGreaterThan(0);
});

test("a service runs behind a loopback port", async () => {
  const service = await startLocal({ endpoint: local.endpoint, print() {} });
  try {
    const { client, table } = service.dynamoDb;
    await service.serve({ routes: { "POST /orders": idempotent(async () => randomUUID(), { client, table }) } });
    const headers = { Authorization: "Bearer ann", "Idempotency-Key": "1" };
    const send = () => fetch(`${service.url}/orders`, { method: "POST", headers });
    await send();
    expect((await send()).headers.get("idempotent-replayed")).toBe("true");
  } finally {
    await service.stop();
  }
});
