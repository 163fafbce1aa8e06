import { startLocal } from "lambda-idempotency-kit/local";

const tables = { WALLETS_TABLE: { partitionKey: "owner" } };
const local = await startLocal({ port: Number(process.env.PORT ?? 3000), tables });
const wallet = await import("./wallet.ts");
await local.serve({
  routes: { "POST /top-ups": wallet.topUp, "POST /transfers": wallet.transfer, "GET /wallet": wallet.getWallet },
  consumers: { Points: { handler: wallet.awardPoint, eventTypes: ["wallet.credited"] } },
  schedules: { Resume: wallet.resume },
});
