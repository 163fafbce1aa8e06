import { setTimeout } from "node:timers/promises";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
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
  onCall?: (operation: string) => Promise<void>;
}

export async function startBed(): Promise<Bed> {
  const local = await startDynamoDbLocal();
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
  const client = new DynamoDBClient({
    ...local.clientConfig,
    requestHandler: { httpAgent: { keepAlive: true, maxSockets: 64 } },
  });
  const bed: Bed = { local, client, tables, handlers: contenders(client, tables), delayMs: 0 };
  client.middlewareStack.add(
    (next, { commandName = "" }) =>
      async (args) => {
        await bed.onCall?.(commandName.replace("Command", ""));
        if (bed.delayMs) await setTimeout(bed.delayMs);
        return next(args);
      },
    { step: "deserialize" },
  );
  return bed;
}
