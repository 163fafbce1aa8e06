import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import type { DynamoDBDocumentClient, TranslateConfig } from "@aws-sdk/lib-dynamodb";

type GivenClient = DynamoDBClient | DynamoDBDocumentClient | undefined;

let shared: DynamoDBClient | undefined;

/** A document client sends low-level commands untranslated, so either kind serves. */
export function dynamoDb(given: GivenClient): DynamoDBClient {
  if (given) return given as DynamoDBClient;
  // The SDK has no timeout of its own, and only warns about this one unless it is told to throw.
  shared ??= new DynamoDBClient({
    requestHandler: { connectionTimeout: 1500, requestTimeout: 3000, throwOnRequestTimeout: true },
  });
  return shared;
}

/** A document client's own rules apply to staged writes too. */
export function translationOf(given: GivenClient): TranslateConfig | undefined {
  return (given as DynamoDBDocumentClient | undefined)?.config?.translateConfig;
}
