// npm run check:resume [-- SEED]
import "../../infra/local/quiet.ts";
import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { runTopUps } from "./top-ups.ts";

const seed = Number(process.argv[2] ?? Date.now() % 1_000_000);
console.log(`To run this again: npm run check:resume -- ${seed}`);
const local = await startDynamoDbLocal();
try {
  console.table(await runTopUps(local, 1000, seed));
} finally {
  await local.stop();
}
