import "./silent.ts";
import "../local/quiet.ts";
import { paginateScan } from "@aws-sdk/lib-dynamodb";
import { startGateway } from "lambda-idempotency-kit/local";
import { environment } from "../../functions/shared/environment.ts";
import { startShop } from "../local/shop.ts";
import { type Customer, newCustomer } from "./customer.ts";
import { crashOneHandler } from "./one-line.ts";
import { type Count, oneLineReport, type Row, report } from "./report.ts";
import { SITUATIONS } from "./situations.ts";

console.log("Starting DynamoDB Local, the payment sandbox and the shop...");
// The kit gets no help: no webhook settles a payment, and the provider does not deduplicate.
const shop = await startShop({ events: false, payments: { webhooks: false } });
const { sandbox } = shop.payments;
sandbox.keyLifeMs = 0;

async function count({ id, amount }: Customer, tableVariable: string): Promise<Count> {
  let orders = 0;
  const scan = { TableName: environment(tableVariable), ConsistentRead: true };
  for await (const { Items = [] } of paginateScan({ client: shop.dynamoDb.client }, scan)) {
    orders += Items.filter(({ customer_id }) => customer_id === id).length;
  }
  return {
    orders,
    charges: sandbox.ledger.filter((entry) => entry.type === "charge" && entry.amount === amount).length,
  };
}

// Like the shop's handlers, these are loaded once their environment is set.
const { unprotectedRoutes } = await import("./unprotected.ts");
const unprotected = await startGateway(unprotectedRoutes, { print() {} });
try {
  process.env.UNPROTECTED_ORDERS_TABLE = await shop.dynamoDb.createTable({
    TableName: "UnprotectedOrders",
    AttributeDefinitions: [{ AttributeName: "order_id", AttributeType: "S" }],
    KeySchema: [{ AttributeName: "order_id", KeyType: "HASH" }],
  });

  console.log("In each situation a customer wants one order and one charge.\n");
  const rows: Row[] = [];
  for (const [at, { name, what, run }] of SITUATIONS.entries()) {
    console.log(`${name}: ${what}`);
    const [unlucky, lucky] = [newCustomer(2 * at + 1, unprotected.url), newCustomer(2 * at + 2, shop.url)];
    await run(unlucky, sandbox, "unprotected");
    await run(lucky, sandbox, "shop");
    rows.push({
      name,
      unprotected: await count(unlucky, "UNPROTECTED_ORDERS_TABLE"),
      shop: await count(lucky, "ORDERS_TABLE"),
    });
  }
  const { text, exitCode } = report(rows);
  console.log(`\n${text}`);

  console.log("\nNow a handler that saves an order under a random id, unchanged, and failed at each of its calls...");
  const oneLine = oneLineReport(await crashOneHandler(shop.dynamoDb));
  console.log(`\n${oneLine.text}`);
  process.exitCode = exitCode || oneLine.exitCode;
} finally {
  await unprotected.stop();
  await shop.stop();
}
