import { setTimeout } from "node:timers/promises";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { NodeHttpHandler } from "@smithy/node-http-handler";
import { type DynamoDbLocal, startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { type Contender, contenders, type Handler, type Tables } from "./contenders.ts";

/** One DynamoDB Local and one client for all contenders. */
export interface Bed {
  local: DynamoDbLocal;
  client: DynamoDBClient;
  tables: Tables;
  handlers: Record<Contender, Handler>;
  /** Added to every call. */
  delayMs: number;
  /** A transaction's delay, as a multiple of `delayMs`. */
  transactionFactor: number;
  onCall?: (operation: string) => Promise<void>;
}

export async function startBed(endpoint?: string): Promise<Bed> {
  const local = await startDynamoDbLocal({ endpoint });
  const tableKeyedById = (TableName: string): Promise<string> =>
    local.createTable({
      TableName,
      KeySchema: [{ AttributeName: "id", KeyType: "HASH" }],
      AttributeDefinitions: [{ AttributeName: "id", AttributeType: "S" }],
    });
  const tables = {
    keys: local.table,
    outbox: local.outboxTable,
    powertools: await tableKeyedById("powertools"),
    orders: await tableKeyedById("orders"),
  };
  const sockets = new NodeHttpHandler({ httpAgent: { keepAlive: true, maxSockets: 64 } });
  // Below all middleware, so that only the calls that leave the process are counted and delayed.
  const handle: typeof sockets.handle = async (request, options) => {
    const operation = `${request.headers["x-amz-target"]}`.split(".")[1] as string;
    await bed.onCall?.(operation);
    if (bed.delayMs) await setTimeout(bed.delayMs * (operation === "TransactWriteItems" ? bed.transactionFactor : 1));
    return sockets.handle(request, options);
  };
  const client = new DynamoDBClient({ ...local.clientConfig, requestHandler: { handle } });
  const bed: Bed = { local, client, tables, handlers: contenders(client, tables), delayMs: 0, transactionFactor: 1 };
  return bed;
}
