// The same faults on AWS Powertools and on the kit: how many of 1,000 keys end with two orders?
import "../../infra/local/quiet.ts";
import { randomUUID } from "node:crypto";
import { IdempotencyConfig, makeIdempotent } from "@aws-lambda-powertools/idempotency";
import { DynamoDBPersistenceLayer } from "@aws-lambda-powertools/idempotency/dynamodb";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { DynamoDBDocumentClient, PutCommand, paginateScan } from "@aws-sdk/lib-dynamodb";
import type { APIGatewayProxyEventV2 } from "aws-lambda";
import { type IdempotencyOptions, idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { httpApiEvent } from "lambda-idempotency-kit/testing";
import { type Call, connectionReset, type Reply } from "../../lib/testing/crash/outside-calls.ts";
import { isFinalAnswer, retryDelayMs } from "../../lib/testing/crash/retrying-client.ts";
import { type Actor, World } from "../../lib/testing/crash/world.ts";
import { Random } from "../../test/simulation/random.ts";
import { startBed } from "../bed.ts";
import type { Handler } from "../contenders.ts";

const KEYS = 1000;
const SEED = process.argv[2] ?? "1";
const MOST_TRIES = 50;
const SERVER_ERROR: Reply = { status: 500, headers: {}, body: Buffer.from('{"__type":"InternalServerError"}') };

const { local, tables } = await startBed();
const keyOf = (event: APIGatewayProxyEventV2): string => `${event.headers["idempotency-key"]}`;
const created = (id: string): Awaited<ReturnType<Handler>> => ({ statusCode: 201, body: id });

function writing(client: DynamoDBClient, idFor: (key: string) => string): Handler {
  return async (event) => {
    const Item = { id: idFor(keyOf(event)), key: keyOf(event) };
    await DynamoDBDocumentClient.from(client).send(new PutCommand({ TableName: tables.orders, Item }));
    return created(Item.id);
  };
}

/** It reads the context itself, so a dead attempt's key is freed at the invocation's timeout. */
function powertools(awsSdkV3Client: DynamoDBClient, idFor: (key: string) => string): Handler {
  return makeIdempotent(writing(awsSdkV3Client, idFor), {
    persistenceStore: new DynamoDBPersistenceLayer({ tableName: tables.powertools, awsSdkV3Client }),
    config: new IdempotencyConfig({ eventKeyJmesPath: 'headers."idempotency-key"' }),
  });
}

function kitOptions(client: DynamoDBClient): Pick<IdempotencyOptions, "client" | "table" | "observe"> {
  return { client, table: tables.keys, observe() {} };
}

function staging(client: DynamoDBClient, reserve: IdempotencyOptions["reserve"]): Handler {
  return idempotent(
    (_event, { idempotency: once }) => {
      const id = randomUUID();
      once.put({ TableName: tables.orders, Item: { id, key: once.key } });
      return created(id);
    },
    { ...kitOptions(client), reserve },
  );
}

const randomId = (): string => randomUUID();
const ROWS: Record<string, (client: DynamoDBClient) => Handler> = {
  "Powertools, random order id": (client) => powertools(client, randomId),
  "Powertools, id derived from the key": (client) => powertools(client, (key) => `order-${key}`),
  "kit, staged write, random id": (client) => staging(client, "first"),
  "kit, staged write, random id, at-commit": (client) => staging(client, "at-commit"),
  "kit, unstaged write, random id": (client) => idempotent(writing(client, randomId), kitOptions(client)),
  "kit, the same handler under capture": (client) =>
    idempotent(writing(client, randomId), { ...kitOptions(client), capture: awsSdk() }),
};

/** Retries each key until it has an answer. */
async function play(
  row: string,
  handlerOn: (client: DynamoDBClient) => Handler,
): Promise<{ answers: Map<string, string>; faults: number }> {
  // Far ahead, so that DynamoDB Local's TTL deletes nothing.
  const world = new World(Date.UTC(2100, 0, 1), Infinity);
  const random = new Random(SEED);
  const answers = new Map<string, string>();
  let faults = 0;
  let client = new DynamoDBClient(local.clientConfig);

  async function route(call: Call, actor: Actor): Promise<Reply> {
    const fault = ["dies before", "500", "dies after", "reply lost"][random.between(0, 9)];
    if (fault) faults++;
    if (fault === "dies before") return actor.die();
    if (fault === "500") return SERVER_ERROR;
    const reply = await call.send();
    if (fault === "dies after") return actor.die();
    if (fault === "reply lost") throw connectionReset();
    // With the real date the SDK would correct its clock, and retry on that account.
    return { ...reply, headers: { ...reply.headers, date: undefined } };
  }

  await world.run(async () => {
    for (let at = 0; at < KEYS; at++) {
      const key = `${row} ${at}`.replace(/\W+/g, "-");
      const event = httpApiEvent({ path: "/orders", key, body: { item: "book" } });
      for (let tries = 1; !answers.has(key) && tries <= MOST_TRIES; tries++) {
        const handler = handlerOn(client);
        const ending = await world.invoke((context) => handler(event, context), { timeoutMs: 10_000, route }).ended;
        if (ending.kind === "died") {
          // A new process has a full quota of SDK retries. One client for all deaths would use it up.
          client.destroy();
          client = new DynamoDBClient(local.clientConfig);
        }
        if (ending.kind === "returned" && isFinalAnswer(ending.value))
          answers.set(key, (ending.value as { body: string }).body);
        // Capped, so that a key's retries end within the hour for which Powertools keeps it.
        else await world.sleep(Math.min(retryDelayMs(ending, tries), 30_000));
      }
    }
  });
  return { answers, faults };
}

try {
  console.log(`| ${KEYS} keys, seed ${SEED} | faults | keys with two or more orders | keys without their order |`);
  console.log("|---|---|---|---|");
  for (const [row, handlerOn] of Object.entries(ROWS)) {
    const { answers, faults } = await play(row, handlerOn);
    const orders = new Map<string, string[]>();
    for await (const { Items = [] } of paginateScan({ client: local.client }, { TableName: tables.orders })) {
      for (const { key, id } of Items) orders.set(key, [...(orders.get(key) ?? []), id]);
    }
    const doubled = [...answers.keys()].filter((key) => (orders.get(key)?.length ?? 0) > 1).length;
    const kept = [...answers].filter(([key, id]) => orders.get(key)?.includes(id)).length;
    console.log(`| ${row} | ${faults} | ${doubled} | ${KEYS - kept} |`);
  }
} finally {
  await local.stop();
}
