import { QueryCommand } from "@aws-sdk/lib-dynamodb";
import type { Context } from "aws-lambda";
import { dynamoDb } from "../shared/dynamodb.ts";
import { logger, recordCount } from "../shared/telemetry.ts";
import { conclude, findOutcome } from "./conclude.ts";
import { latest, type Payment, paymentsTable, UNSETTLED_INDEX, UNSETTLED_SHARDS } from "./payment.ts";
import { recordOutcome } from "./record-outcome.ts";
import { stripeProvider } from "./stripe/provider.ts";

/** Until then the payment is its client's, and then the resumer's. */
const FINISH_AFTER_MS = 15 * 60_000;
const RAISE_AFTER_MS = 60 * 60_000;

const MOST_PER_SHARD = 100;
/** Leaves most of the provider's rate limit to customers. */
const AT_ONCE = 8;
/** For the payments in hand, and the count. */
const WRAP_UP_MS = 25_000;

/**
 * For the payments that no resumer will settle: a pending refund, whose request has had its answer; one on which the
 * resumer has given up; one whose key holds no request.
 */
export async function handler(_event: unknown, context: Context): Promise<{ settled: number; unresolved: number }> {
  const found: Payment[] = [];
  await drain([...Array(UNSETTLED_SHARDS).keys()], async (shard) => {
    found.push(...(await oldestUnsettled(shard)));
  });
  // Newest first, so that those which wait for a person cannot use up every run.
  found.sort((one, other) => ageMs(one) - ageMs(other));

  const result = { settled: 0, unresolved: 0 };
  await drain(found, async (indexed) => {
    const payment = context.getRemainingTimeInMillis() > WRAP_UP_MS ? await reconcile(indexed, context) : indexed;
    if (!payment.unsettled_since) result.settled++;
    else if (ageMs(payment) >= RAISE_AFTER_MS) {
      result.unresolved++;
      logger.error("A payment needs a person", { ...logged(payment), unsettled_since: payment.unsettled_since });
    }
  });
  recordCount("UnresolvedPayments", result.unresolved);
  return result;
}

/** Never throws: one payment must not hold up the rest, nor an outage hide the count. */
async function reconcile(indexed: Payment, context: Context): Promise<Payment> {
  try {
    // The index can lag.
    const payment = await latest(indexed);
    if (payment.unsettled_since !== indexed.unsettled_since) return payment;
    const provider = await stripeProvider();
    const outcome = await conclude(provider, payment);
    let after = await recordOutcome(payment, outcome, context);
    // It leaves the index with this move, and may already have been refunded in the provider's dashboard.
    if (after.status === "succeeded") {
      after = await recordOutcome(after, await findOutcome(provider, after), context);
    }
    logger.info("A payment was reconciled", { ...logged(after), reconciliation: outcome.status });
    return after;
  } catch (error) {
    logger.warn("A payment was not reconciled", { ...logged(indexed), reconciliation: "unknown", reason: `${error}` });
    return indexed;
  }
}

async function oldestUnsettled(shard: number): Promise<Payment[]> {
  const { Items = [] } = await dynamoDb.send(
    new QueryCommand({
      TableName: paymentsTable(),
      IndexName: UNSETTLED_INDEX,
      KeyConditionExpression: "unsettled_shard = :shard AND unsettled_since <= :before",
      ExpressionAttributeValues: {
        ":shard": `${shard}`,
        ":before": new Date(Date.now() - FINISH_AFTER_MS).toISOString(),
      },
      Limit: MOST_PER_SHARD,
    }),
  );
  return Items as Payment[];
}

async function drain<Item>(items: Item[], work: (item: Item) => Promise<void>): Promise<void> {
  const queue = items.values();
  await Promise.all(
    Array.from({ length: AT_ONCE }, async () => {
      for (const item of queue) await work(item);
    }),
  );
}

function ageMs({ unsettled_since = "" }: Payment): number {
  return Date.now() - Date.parse(unsettled_since);
}

function logged({ payment_id, provider_reference, status }: Payment): object {
  return { payment_id, provider_reference, status };
}
