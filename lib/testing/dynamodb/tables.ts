import {
  CreateTableCommand,
  type CreateTableCommandInput,
  type DynamoDBClient,
  UpdateTimeToLiveCommand,
} from "@aws-sdk/client-dynamodb";
import { BACKLOG_INDEX } from "../../format/outbox-event.ts";

export async function createKitTables(client: DynamoDBClient, table: string, outboxTable: string): Promise<void> {
  await createExpiringTable(client, {
    TableName: table,
    AttributeDefinitions: [{ AttributeName: "pk", AttributeType: "S" }],
  });
  await createExpiringTable(client, {
    TableName: outboxTable,
    AttributeDefinitions: [
      { AttributeName: "pk", AttributeType: "S" },
      { AttributeName: "backlog", AttributeType: "S" },
      { AttributeName: "createdAtMs", AttributeType: "N" },
    ],
    GlobalSecondaryIndexes: [
      {
        IndexName: BACKLOG_INDEX,
        KeySchema: [
          { AttributeName: "backlog", KeyType: "HASH" },
          { AttributeName: "createdAtMs", KeyType: "RANGE" },
        ],
        Projection: { ProjectionType: "KEYS_ONLY" },
      },
    ],
    StreamSpecification: { StreamEnabled: true, StreamViewType: "NEW_IMAGE" },
  });
}

async function createExpiringTable(
  client: DynamoDBClient,
  input: Omit<CreateTableCommandInput, "KeySchema">,
): Promise<void> {
  if (!(await createTable(client, { ...input, KeySchema: [{ AttributeName: "pk", KeyType: "HASH" }] }))) return;
  const TimeToLiveSpecification = { Enabled: true, AttributeName: "expiresAt" };
  await client.send(new UpdateTimeToLiveCommand({ TableName: input.TableName, TimeToLiveSpecification }));
}

/** `false` when the table was already there. */
export async function createTable(client: DynamoDBClient, input: CreateTableCommandInput): Promise<boolean> {
  try {
    await client.send(new CreateTableCommand({ BillingMode: "PAY_PER_REQUEST", ...input }));
    return true;
  } catch (error) {
    if ((error as Error).name === "ResourceInUseException") return false;
    throw error;
  }
}
