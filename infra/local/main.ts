import "./quiet.ts";
import { startShop } from "./shop.ts";

function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

const port = Number(process.env.PORT || 3000);
if (!Number.isInteger(port) || port < 0 || port > 65_535) fail("PORT must be a number from 0 to 65535.");

console.log("Starting DynamoDB Local and the shop...");
const shop = await startShop({
  port,
  dataFolder: process.env.DATA_DIR || ".local-data",
  tablePrefix: "shop-",
  scheduleMs: 5000,
  print: console.log,
}).catch((error: NodeJS.ErrnoException) =>
  fail(
    error.code === "EADDRINUSE"
      ? `Port ${port} is in use. Stop what uses it, or run: PORT=${port + 1} npm start`
      : error.message,
  ),
);
console.log("A customer sends `Authorization: Bearer alice`. A refund needs staff: `Bearer sam payments/refund`.");
console.log(`The shop is ready at ${shop.url}`);

// The listeners stay, because Ctrl-C arrives twice: from the terminal, and again from npm.
await new Promise((stop) => process.on("SIGINT", stop).on("SIGTERM", stop));
await shop.stop();
process.exit(0);
