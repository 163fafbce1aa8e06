import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { invalidOptions } from "../base/checks.ts";
import type { Capture } from "../engine/options.ts";
import { gateFetch } from "./gate/fetch.ts";
import { dropAbandonedRejections } from "./gate/rejections.ts";
import { gateSockets } from "./gate/sockets.ts";
import { watchUnholdable } from "./gate/unholdable.ts";
import { runCaptured, runOf } from "./handler.ts";
import { interceptSdk } from "./sdk.ts";

/**
 * For the `capture` option: the handler's own DynamoDB writes commit with its response, in one transaction.
 * It reaches every client of the copy of AWS SDK v3 that the kit uses. For another copy, pass one of its clients.
 *
 * @example
 * ```ts
 * import { randomUUID } from "node:crypto";
 * import { DynamoDBClient, PutItemCommand } from "@aws-sdk/client-dynamodb";
 * import { idempotent } from "lambda-idempotency-kit";
 * import { awsSdk } from "lambda-idempotency-kit/capture";
 *
 * const client = new DynamoDBClient({});
 *
 * async function createOrder() {
 *   const id = randomUUID();
 *   await client.send(new PutItemCommand({ TableName: "orders", Item: { id: { S: id } } }));
 *   return { statusCode: 201, body: id };
 * }
 *
 * export const handler = idempotent(createOrder, { capture: awsSdk() });
 * ```
 */
export function awsSdk(...clients: { send: unknown; middlewareStack: unknown }[]): Capture {
  for (const client of clients) {
    if (!client?.middlewareStack || !interceptSdk(Object.getPrototypeOf(client))) {
      throw invalidOptions("`awsSdk` takes clients of AWS SDK v3, such as a DynamoDBClient.");
    }
  }
  interceptSdk(DynamoDBClient.prototype);
  gateSockets();
  gateFetch();
  watchUnholdable();
  dropAbandonedRejections();
  return { run: runCaptured, of: runOf };
}
