// Many clients update one counter, with transaction conflicts modelled. Fails if a count comes out wrong.
import "../../infra/local/quiet.ts";
import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { DynamoDBClient, GetItemCommand, UpdateItemCommand } from "@aws-sdk/client-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { awsSdk, uncaptured } from "lambda-idempotency-kit/capture";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { startBed } from "../bed.ts";
import { type Handler, inPowertools, newRequest } from "../contenders.ts";
import { interleaved, printTable, ratios, summary } from "../rounds.ts";

const NAMES = ["capture", "default wrap", "Powertools"] as const;
const CLIENT_COUNTS = [2, 10, 50];
const REQUESTS = 400;
const ROUNDS = 3;
const DELAY_MS = 10;
const PLAIN_PAUSE_MS = 20;

type Name = (typeof NAMES)[number];

interface Tally {
  finished: number;
  failed: number;
}

const { local, client: direct, tables } = await startBed();
const proxy = fork(new URL("proxy.ts", import.meta.url), [local.endpoint, `${DELAY_MS}`]);
const [endpoint] = await once(proxy, "message");

/** The handler's whole work: it takes the counter's next number. */
async function takeNumber(client: DynamoDBClient, id: string): Promise<string> {
  const { Attributes } = await client.send(
    new UpdateItemCommand({
      TableName: tables.orders,
      Key: { id: { S: id } },
      UpdateExpression: "ADD taken :one",
      ExpressionAttributeValues: { ":one": { N: "1" } },
      ReturnValues: "UPDATED_NEW",
    }),
  );
  return `${Attributes?.taken?.N}`;
}

/** The kit keeps what it learns by client and by handler, so each pair stands for a Lambda that has just started. */
function handlerOf(name: Name, client: DynamoDBClient, id: string): Handler {
  const handler: Handler = async () => ({ statusCode: 201, body: await takeNumber(client, id) });
  if (name === "Powertools") return inPowertools(handler, client, tables);
  const capture = name === "capture" ? awsSdk() : undefined;
  return idempotent(handler, { client, table: tables.keys, capture, observe() {} });
}

/** Gives the requests that finished each second. No request is retried. */
async function measure(name: Name, clientCount: number, tallies: { requests: Tally; plain: Tally }): Promise<number> {
  const id = randomUUID();
  const newClient = (): DynamoDBClient => new DynamoDBClient({ ...local.clientConfig, endpoint });
  const [plainClient, clients] = [newClient(), Array.from({ length: clientCount }, newClient)];
  const numbers: string[] = [];
  let [left, finished, isRunning] = [REQUESTS, 0, true];

  function note(tally: Tally, number: string | undefined): void {
    tally[number === undefined ? "failed" : "finished"]++;
    if (number !== undefined) numbers.push(number);
  }
  async function sendRequests(client: DynamoDBClient): Promise<void> {
    const handler = handlerOf(name, client, id);
    while (left-- > 0) {
      const response = await handler(newRequest(), lambdaContext()).catch(() => undefined);
      const isFinished = response?.statusCode === 201;
      finished += Number(isFinished);
      note(tallies.requests, isFinished ? response.body : undefined);
    }
  }
  async function writePlainly(): Promise<void> {
    while (isRunning) {
      note(tallies.plain, await takeNumber(plainClient, id).catch(() => undefined));
      await sleep(PLAIN_PAUSE_MS);
    }
  }

  // The plain writer stands for another service, which the kit cannot see.
  const plainWriter = uncaptured(writePlainly);
  const startedAtMs = performance.now();
  await Promise.all(clients.map(sendRequests));
  const seconds = (performance.now() - startedAtMs) / 1000;
  isRunning = false;
  await plainWriter;
  for (const client of [plainClient, ...clients]) client.destroy();
  await checkCount(name, id, numbers);
  return finished / seconds;
}

async function checkCount(name: Name, id: string, numbers: string[]): Promise<void> {
  const read = new GetItemCommand({ TableName: tables.orders, Key: { id: { S: id } }, ConsistentRead: true });
  const count = Number((await direct.send(read)).Item?.taken?.N);
  const distinct = new Set(numbers).size;
  if (count === numbers.length && distinct === count) return;
  throw new Error(
    `Under ${name}, the counter is ${count}, and ${numbers.length} callers got ${distinct} different numbers.`,
  );
}

function failuresIn({ finished, failed }: Tally): string {
  return `${failed} of ${finished + failed} (${((100 * failed) / (finished + failed)).toFixed(1)}%)`;
}

async function rowsFor(clientCount: number): Promise<string[][]> {
  const newTallies = () => ({ requests: { finished: 0, failed: 0 }, plain: { finished: 0, failed: 0 } });
  const tallies = { capture: newTallies(), "default wrap": newTallies(), Powertools: newTallies() };
  const rates = await interleaved([...NAMES], ROUNDS, (name) => measure(name, clientCount, tallies[name]));
  return NAMES.map((name) => [
    `${clientCount}`,
    name,
    summary(rates[name]),
    summary(ratios(rates[name], rates["default wrap"]), 2),
    failuresIn(tallies[name].requests),
    failuresIn(tallies[name].plain),
  ]);
}

try {
  const rows: string[][] = [];
  for (const clientCount of CLIENT_COUNTS) rows.push(...(await rowsFor(clientCount)));
  printTable(
    `${REQUESTS} requests to one counter, ${DELAY_MS} ms added to each call and twice that to a transaction. Every count was right`,
    [
      "clients",
      "handler",
      "requests a second",
      "against the default wrap",
      "requests that failed",
      "plain writes that failed",
    ],
    rows,
  );
} finally {
  proxy.disconnect();
  await local.stop();
}
