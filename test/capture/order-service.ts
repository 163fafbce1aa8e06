// Another module, which knows nothing of the kit: a service, a repository and a client of its own.
import { randomUUID } from "node:crypto";
import { DynamoDB } from "@aws-sdk/client-dynamodb";

export function orderService(clientConfig, TableName) {
  const client = new DynamoDB(clientConfig);
  const save = (Item) => new Promise((resolve) => setTimeout(() => resolve(client.putItem({ TableName, Item })), 5));
  const repository = { add: (id, key) => save({ id: { S: id }, key: { S: key } }) };
  return {
    async place(key) {
      const id = randomUUID();
      await repository.add(id, key);
      return id;
    },
  };
}
