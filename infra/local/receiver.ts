import { PutCommand } from "@aws-sdk/lib-dynamodb";
import { idempotentWebhook, type OutboxEvent } from "lambda-idempotency-kit";
import { startGateway } from "lambda-idempotency-kit/local";
import type { DynamoDbLocal } from "lambda-idempotency-kit/testing";
import { Webhook } from "standardwebhooks";
import { signingSecret } from "../../functions/events/signing-secret.ts";
import { environment } from "../../functions/shared/environment.ts";
import type { ApiEvent } from "../../functions/shared/http.ts";
import type { Listening } from "./listen.ts";

export interface AcceptedWebhook {
  /** Whose endpoint it reached. */
  tenant: string;
  event: OutboxEvent;
  headers: ApiEvent["headers"];
}

export interface Receiver extends Listening {
  /** Plays the operator: gives a tenant an endpoint here, unless it has one elsewhere. */
  register(tenant: string | undefined): Promise<void>;
}

/** Stands for every tenant's own server. Each has its own path, and knows only its own secret. */
export async function startReceiver(
  dynamoDb: DynamoDbLocal,
  masterSecret: string,
  onAccepted: (webhook: AcceptedWebhook) => void,
): Promise<Receiver> {
  const tenantOf = (request: ApiEvent): string => `${request.pathParameters?.tenant}`;
  const receive = idempotentWebhook(
    (request: ApiEvent, { idempotency }) =>
      onAccepted({ tenant: tenantOf(request), event: idempotency.input as OutboxEvent, headers: request.headers }),
    {
      client: dynamoDb.client,
      operation: "example-receiver",
      verify(body, headers, request) {
        new Webhook(signingSecret(masterSecret, tenantOf(request), 1)).verify(body, headers);
        return headers["webhook-id"];
      },
    },
  );
  const routes = { "POST /example-receiver/{tenant}": { handler: receive, isOpen: true } };
  const server = await startGateway(routes, { print() {} });

  const registered = new Set<string>();
  return {
    ...server,
    async register(tenant) {
      if (!tenant || registered.has(tenant)) return;
      const put = new PutCommand({
        TableName: environment("WEBHOOK_ENDPOINTS_TABLE"),
        Item: { tenant, url: `${server.url}/example-receiver/${encodeURIComponent(tenant)}` },
        // An earlier start had another port.
        ConditionExpression: "attribute_not_exists(tenant) OR contains(#url, :ours)",
        ExpressionAttributeNames: { "#url": "url" },
        ExpressionAttributeValues: { ":ours": "/example-receiver/" },
      });
      await dynamoDb.client.send(put).catch((error: Error) => {
        if (error.name !== "ConditionalCheckFailedException") throw error;
      });
      registered.add(tenant);
    },
  };
}
