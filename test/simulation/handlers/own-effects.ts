// Handlers that know nothing of the kit: they write and call by themselves, and make random ids.
import { randomUUID } from "node:crypto";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import { DynamoDBDocumentClient, PutCommand, UpdateCommand } from "@aws-sdk/lib-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { kitOptions } from "../../../functions/shared/kit-options.ts";
import { LONG_LIFE_SECONDS, OPERATIONS, SPENDS_PER_WALLET } from "../rules.ts";
import { release } from "./release.ts";

const requestHandler = { requestTimeout: 2500, throwOnRequestTimeout: true };
const db = DynamoDBDocumentClient.from(new DynamoDBClient({ requestHandler }));
const sqs = new SQSClient({ requestHandler, useQueueUrlAsEndpoint: false });

const answer = (statusCode, body) => ({ statusCode, body: JSON.stringify(body) });
const optionsOf = (name) => ({ ...kitOptions, operation: OPERATIONS[name].route, ttlSeconds: LONG_LIFE_SECONDS });

/** `undefined` if the write's condition failed. */
function tryWrite(command) {
  return db.send(command).catch((error) => {
    if (error.name !== "ConditionalCheckFailedException") throw error;
  });
}

/** Never throws, so that a mail in doubt gets an answer of its own. */
async function sendMail(mail) {
  const request = { method: "POST", body: JSON.stringify(mail), signal: AbortSignal.timeout(5000) };
  const response = await fetch(`${process.env.MAIL_URL}/mails`, request).catch(() => undefined);
  return response?.ok ? answer(201, { mail: "sent" }) : answer(202, { mail: "perhaps sent" });
}

/** Under `"hold"` its 503 fails the key, although it comes before the mail. Under `"rerun"` it may mail twice. */
export const Mail = idempotent(
  (event) => (event.headers["x-fail"] ? answer(503, { code: "handler_failed" }) : sendMail(JSON.parse(event.body))),
  { ...optionsOf("Mail"), afterCrash: OPERATIONS.Mail.holdsIn(release.name) ? "hold" : "rerun" },
);

/** Capture makes one transaction of it. The number on its receipt is right only if the commit guards what it was told. */
export const Spend = idempotent(
  async (event) => {
    const { reference, wallet } = JSON.parse(event.body);
    const counted = await tryWrite(
      new UpdateCommand({
        TableName: process.env.WALLETS_TABLE,
        Key: { id: wallet },
        UpdateExpression: "ADD spends :one",
        ConditionExpression: "attribute_not_exists(spends) OR spends < :limit",
        ExpressionAttributeValues: { ":one": 1, ":limit": SPENDS_PER_WALLET },
        ReturnValues: "UPDATED_NEW",
      }),
    );
    if (!counted) return answer(402, { code: "wallet_empty", wallet });
    const [receipt, number] = [randomUUID(), counted.Attributes.spends];
    const Item = { id: receipt, reference, wallet, number };
    await db.send(new PutCommand({ TableName: process.env.RECEIPTS_TABLE, Item }));
    await sqs.send(new SendMessageCommand({ QueueUrl: process.env.OUTBOX_FORWARD, MessageBody: receipt }));
    return event.headers["x-fail"] ? answer(503, { code: "handler_failed" }) : answer(201, { receipt, number });
  },
  { ...optionsOf("Spend"), capture: awsSdk() },
);

/** Takes a lock and then calls out, so capture steps aside. A lock with a random id does not stop a second run. */
export const Ticket = idempotent(
  async (event) => {
    const { reference, lock = randomUUID() } = JSON.parse(event.body);
    const Item = { id: lock, reference };
    const put = { TableName: process.env.LOCKS_TABLE, Item, ConditionExpression: "attribute_not_exists(id)" };
    return (await tryWrite(new PutCommand(put))) ? sendMail({ reference, lock }) : answer(409, { code: "lock_taken" });
  },
  { ...optionsOf("Ticket"), capture: awsSdk() },
);

/** Has no option that protects it. It writes, mails, and fails where its client's header says, with a new id each time. */
export const Parcel = idempotent(async (event) => {
  const { reference } = JSON.parse(event.body);
  const failure = event.headers["x-fail"];
  if (failure === "throw first") throw new Error("Nothing has been done.");
  const Item = { id: randomUUID(), reference };
  await db.send(new PutCommand({ TableName: process.env.PARCELS_TABLE, Item }));
  if (failure === "throw after the put") throw new Error("The parcel is stored.");
  if (failure === "402 after the put") throw Object.assign(new Error("Unpaid."), { statusCode: 402 });
  const mailed = await sendMail({ reference });
  if (failure === "throw after the mail") throw new Error("The mail is sent.");
  if (failure === "502 after the mail") return answer(502, { code: "carrier_failed" });
  return failure === "429 after the mail" ? answer(429, { code: "carrier_busy" }) : mailed;
}, optionsOf("Parcel"));
