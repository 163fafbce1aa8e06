import { randomUUID } from "node:crypto";
import { type DynamoDBClient, PutItemCommand, UpdateItemCommand } from "@aws-sdk/client-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { type Bed, startBed } from "./bed.ts";
import { costOf } from "./calls.ts";
import { type Handler, inPowertools, type Tables } from "./contenders.ts";
import { cpuPerRequest } from "./cpu.ts";
import { interleaved, printTable, ratios, spreadOf, summary } from "./rounds.ts";
import { drive } from "./speed.ts";
import { stubbedTransport } from "./stubbed-client.ts";

const NAMES = ["unprotected", "powertools", "capture"] as const;
const DELAY_MS = 50;

type Three = Record<(typeof NAMES)[number], Handler>;

/** Handlers as people have them, which know nothing of the kit. */
function unchangedHandlers(client: DynamoDBClient, TableName: string): Record<string, Handler> {
  const putting =
    (count: number): Handler =>
    async () => {
      for (let at = 0; at < count; at++) {
        await client.send(new PutItemCommand({ TableName, Item: { id: { S: randomUUID() }, sku: { S: "SKU-001" } } }));
      }
      return { statusCode: 201, body: "{}" };
    };
  const debit = {
    TableName,
    Key: { id: { S: "account" } },
    UpdateExpression: "ADD spent :one",
    ConditionExpression: "attribute_not_exists(spent) OR spent < :limit",
    ExpressionAttributeValues: { ":one": { N: "1" }, ":limit": { N: "1000000" } },
    ReturnValues: "UPDATED_NEW" as const,
  };
  return {
    "one put": putting(1),
    "five puts": putting(5),
    async "a conditional update with `ReturnValues`"() {
      const { Attributes } = await client.send(new UpdateItemCommand(debit));
      return { statusCode: 201, body: `${Attributes?.spent?.N}` };
    },
  };
}

function threeWays(unprotected: Handler, client: DynamoDBClient, tables: Tables): Three {
  const capture = idempotent(unprotected, {
    capture: awsSdk(),
    client,
    table: tables.keys,
    observe({ type, reason }) {
      if (type !== "unprotected") return;
      console.error(`Capture stepped aside, so the figures would not be its own: ${reason}`);
      process.exit(1);
    },
  });
  return { unprotected, powertools: inPowertools(unprotected, client, tables), capture };
}

async function latencies(bed: Bed, handlers: Three, transactionFactor: number): Promise<string[]> {
  Object.assign(bed, { delayMs: DELAY_MS, transactionFactor });
  const medianOf = async (name: keyof Three): Promise<number> => spreadOf(await drive(handlers[name], 3, 1)).median;
  const samples = await interleaved([...NAMES], 5, medianOf);
  bed.delayMs = 0;
  return [samples.powertools, samples.unprotected].map((theirs) => summary(ratios(samples.capture, theirs), 2));
}

export async function capture({ local }: Bed): Promise<void> {
  // Tables of its own, since counting units scans them.
  const bed = await startBed(local.endpoint);
  const works = Object.entries(unchangedHandlers(bed.client, bed.tables.orders));
  const rows: string[][] = [];
  for (const [work, unprotected] of works) {
    const handlers = threeWays(unprotected, bed.client, bed.tables);
    // The first request also asks for the table's key.
    await drive(handlers.capture, 1, 1);
    const units: number[] = [];
    for (const name of NAMES) units.push((await costOf(bed, () => drive(handlers[name], 1, 1))).writeUnits);
    rows.push([work, units.join(", ")]);
  }
  for (const [at, [, unprotected]] of works.entries()) {
    const handlers = threeWays(unprotected, bed.client, bed.tables);
    for (const name of NAMES) await drive(handlers[name], 150, 1);
    rows[at]?.push(...(await latencies(bed, handlers, 1)), ...(await latencies(bed, handlers, 2)));
  }
  const against = ["against Powertools", "against unprotected"];
  printTable(
    `Latency under capture, ${DELAY_MS} ms added to each call. In the model, a transaction takes twice that`,
    ["work", `write units: ${NAMES.join(", ")}`, ...against, ...against.map((column) => `model, ${column}`)],
    rows,
  );

  const client = stubbedTransport();
  const handlers = threeWays(unchangedHandlers(client, "orders")["one put"] as Handler, client, bed.tables);
  const cpu = await cpuPerRequest(handlers, [...NAMES], 1024, 400);
  printTable(
    "CPU for one put under capture, transport stubbed (µs)",
    [...NAMES, "capture / Powertools"],
    [[...NAMES.map((name) => summary(cpu[name])), summary(ratios(cpu.capture, cpu.powertools), 2)]],
  );
}
