// The handlers of peer.ts. Each is built anew for every simulated process.
import { randomUUID } from "node:crypto";
import { IdempotencyConfig, makeIdempotent } from "@aws-lambda-powertools/idempotency";
import { DynamoDBPersistenceLayer } from "@aws-lambda-powertools/idempotency/dynamodb";
import type { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { DynamoDBDocumentClient, PutCommand } from "@aws-sdk/lib-dynamodb";
import middy from "@middy/core";
import { type IdempotencyOptions, idempotency, idempotent, type Observer } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import type { Handler, Tables } from "../contenders.ts";

/** What one simulated process gives its handler. */
interface Process {
  client: DynamoDBClient;
  tables: Tables;
  observe: Observer;
  /** Stands for a bug or a failing dependency between two lines of the handler. */
  mayThrow(): void;
  /** Given where the handler charges after it has stored its order. */
  providerUrl: string | undefined;
}

export interface Row {
  name: string;
  callsProvider: boolean;
  build(process: Process): Handler;
}

/** It knows nothing of either library. */
function createOrder(process: Process, idFor: (key: string) => string = () => randomUUID()): Handler {
  const { client, tables, mayThrow, providerUrl } = process;
  const documents = DynamoDBDocumentClient.from(client);
  return async (event) => {
    const key = `${event.headers["idempotency-key"]}`;
    const id = idFor(key);
    mayThrow();
    await documents.send(new PutCommand({ TableName: tables.orders, Item: { id, key } }));
    if (providerUrl) await charge(providerUrl, key);
    mayThrow();
    return { statusCode: 201, body: id };
  };
}

async function charge(providerUrl: string, key: string): Promise<void> {
  const response = await fetch(providerUrl, { method: "POST", body: key });
  await response.arrayBuffer();
  if (!response.ok) throw new Error(`The provider answered ${response.status}.`);
}

/** It reads the context itself, so a dead attempt's key is freed at the invocation's timeout. */
function powertools(process: Process, idFor?: (key: string) => string): Handler {
  const { client: awsSdkV3Client, tables } = process;
  return makeIdempotent(createOrder(process, idFor), {
    persistenceStore: new DynamoDBPersistenceLayer({ tableName: tables.powertools, awsSdkV3Client }),
    config: new IdempotencyConfig({ eventKeyJmesPath: 'headers."idempotency-key"' }),
  });
}

/** Where the table is and where the log goes. None of these changes how a request is protected. */
function wiring({ client, tables, observe }: Process): Pick<IdempotencyOptions, "client" | "table" | "observe"> {
  return { client, table: tables.keys, observe };
}

function wrapped(process: Process, options?: Pick<IdempotencyOptions, "afterCrash" | "capture">): Handler {
  return idempotent(createOrder(process), { ...wiring(process), ...options });
}

function underMiddy(process: Process): Handler {
  // The chain is typed to take a context that has `idempotency` already, although the middleware adds it.
  return middy(createOrder(process)).use(idempotency(wiring(process))) as unknown as Handler;
}

function staging(process: Process, reserve: IdempotencyOptions["reserve"]): Handler {
  const { tables, mayThrow } = process;
  return idempotent(
    (_event, { idempotency: once }) => {
      const id = randomUUID();
      mayThrow();
      once.put({ TableName: tables.orders, Item: { id, key: once.key } });
      mayThrow();
      return { statusCode: 201, body: id };
    },
    { ...wiring(process), reserve },
  );
}

const UNCHANGED: Record<string, Row["build"]> = {
  Powertools: (process) => powertools(process),
  "kit, wrapper, no options": (process) => wrapped(process),
  "kit, Middy middleware, no options": underMiddy,
  'kit, `afterCrash: "rerun"`': (process) => wrapped(process, { afterCrash: "rerun" }),
  "kit, `capture`": (process) => wrapped(process, { capture: awsSdk() }),
};

const REWRITTEN: Record<string, Row["build"]> = {
  "Powertools, id derived from the key": (process) => powertools(process, (key) => `order-${key}`),
  "kit, staged write": (process) => staging(process, "first"),
  'kit, staged write, `reserve: "at-commit"`': (process) => staging(process, "at-commit"),
};

export const ROWS: Row[] = [
  ...Object.entries({ ...UNCHANGED, ...REWRITTEN }).map(([name, build]) => ({ name, build, callsProvider: false })),
  ...Object.entries(UNCHANGED).map(([name, build]) => ({ name, build, callsProvider: true })),
];
