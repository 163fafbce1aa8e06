import { DynamoDBClient } from "@aws-sdk/client-dynamodb";

const NOWHERE = {
  endpoint: "http://127.0.0.1:1",
  region: "us-east-1",
  credentials: { accessKeyId: "local", secretAccessKey: "local" },
};

const KEYED_BY_ID = JSON.stringify({
  Table: {
    KeySchema: [{ AttributeName: "id", KeyType: "HASH" }],
    AttributeDefinitions: [{ AttributeName: "id", AttributeType: "S" }],
  },
});

/** Accepts every command at once, so that only the caller's own work is left to measure. */
export function stubbedClient(): DynamoDBClient {
  return Object.assign(new DynamoDBClient(NOWHERE), { send: async () => ({ $metadata: {} }) });
}

/** The SDK builds, signs and reads each call, and only the socket is missing. */
export function stubbedTransport(): DynamoDBClient {
  async function handle({ headers }: { headers: Record<string, string> }): Promise<unknown> {
    const body = headers["x-amz-target"]?.endsWith("DescribeTable") ? KEYED_BY_ID : "{}";
    return { response: { statusCode: 200, headers: {}, body: Buffer.from(body) } };
  }
  return new DynamoDBClient({ ...NOWHERE, requestHandler: { handle } });
}
