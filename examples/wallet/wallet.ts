import { DynamoDBClient, GetItemCommand } from "@aws-sdk/client-dynamodb";
import { callerIdentity, idempotent, idempotentBatch, type Transaction } from "lambda-idempotency-kit";
import { resumer } from "lambda-idempotency-kit/resume";
import { z } from "zod";
import { bank } from "./bank.ts";

const TableName = process.env.WALLETS_TABLE;
const Amount = z.int().min(1).max(1_000_000);
const dynamoDb = new DynamoDBClient();

const json = (statusCode: number, body: object) => ({ statusCode, body: JSON.stringify(body) });

function credit(once: Transaction, owner: string, amount: number): void {
  once.update({
    TableName,
    Key: { owner },
    UpdateExpression: "ADD balance :amount",
    ExpressionAttributeValues: { ":amount": amount },
  });
  once.emit("wallet.credited", { owner, amount });
}

export const topUp = idempotent(
  async (_event, { idempotency: once }) => {
    const { card, amount } = once.input;
    const charge = await once.step("charge", {
      run: (stepKey) => bank.charge(stepKey, card),
      recover: async (stepKey) => {
        const found = await bank.find(stepKey);
        return found ? { done: found } : "not-done";
      },
    });
    if (!charge.isApproved) return json(402, { code: "declined" });
    credit(once, once.tenant, amount);
    return json(201, { amount });
  },
  { operation: "wallet.top-up", schema: z.object({ card: z.string(), amount: Amount }), resumable: true },
);

export const transfer = idempotent(
  async (_event, { idempotency: once }) => {
    const { to, amount } = once.input;
    if (to === once.tenant) return json(422, { code: "own_wallet" });
    once.update(
      {
        TableName,
        Key: { owner: once.tenant },
        UpdateExpression: "SET balance = balance - :amount",
        ConditionExpression: "balance >= :amount",
        ExpressionAttributeValues: { ":amount": amount },
      },
      { onConditionFailed: json(402, { code: "insufficient_funds" }) },
    );
    credit(once, to, amount);
    return json(201, { to, amount });
  },
  { operation: "wallet.transfer", schema: z.object({ to: z.string().min(1).max(500), amount: Amount }) },
);

/** One loyalty point for each credit. */
export const awardPoint = idempotentBatch(
  (_record, { idempotency: once }) =>
    once.update({
      TableName,
      Key: { owner: once.input.data.owner },
      UpdateExpression: "ADD points :one",
      ExpressionAttributeValues: { ":one": 1 },
    }),
  { operation: "wallet.award-point", schema: z.object({ data: z.object({ owner: z.string() }) }) },
);

export async function getWallet(event: object): Promise<object> {
  const owner = `${callerIdentity(event)}`;
  const { Item } = await dynamoDb.send(
    new GetItemCommand({ TableName, Key: { owner: { S: owner } }, ConsistentRead: true }),
  );
  return { owner, balance: Number(Item?.balance?.N ?? 0), points: Number(Item?.points?.N ?? 0) };
}

export const resume = resumer([topUp], { minAgeSeconds: Number(process.env.RESUME_AFTER_SECONDS ?? 120) });
