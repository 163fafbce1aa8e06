// DynamoDB Local's TTL reads every table again and again, so tables that stayed would slow each later file.
import { CreateTableCommand, DeleteTableCommand, DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { afterAll } from "vitest";

/** A table with another name may be one that the server's owner made. */
const RANDOM_PREFIX = /^[0-9a-f]{8}-/;

const endpoint = process.env.DYNAMODB_ENDPOINT;
const made = new Set();
const { resolveMiddleware } = CreateTableCommand.prototype;

CreateTableCommand.prototype.resolveMiddleware = function (...args) {
  if (RANDOM_PREFIX.test(this.input.TableName)) made.add(this.input.TableName);
  return resolveMiddleware.apply(this, args);
};

afterAll(async () => {
  CreateTableCommand.prototype.resolveMiddleware = resolveMiddleware;
  const credentials = { accessKeyId: "local", secretAccessKey: "local" };
  const client = new DynamoDBClient({ endpoint, region: "us-east-1", credentials });
  for (const TableName of made) {
    await client.send(new DeleteTableCommand({ TableName })).catch((error) => {
      if (error.name !== "ResourceNotFoundException") throw error;
    });
  }
  client.destroy();
});
