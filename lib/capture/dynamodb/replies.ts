// DynamoDB's replies, word for word. The SDK builds its own outputs and exceptions from them.
import { randomUUID } from "node:crypto";
import type { SdkReply } from "../../watch/types.ts";
import type { Applied, ConditionFailed } from "../expressions/index.ts";

const CONDITION_FAILED = "The conditional request failed";

export function success(members: object): SdkReply {
  return reply(200, members);
}

export function conditionFailed({ item }: ConditionFailed): SdkReply {
  return failure("ConditionalCheckFailedException", { message: CONDITION_FAILED, Item: item });
}

export function transactionCancelled(results: (Applied | ConditionFailed)[]): SdkReply {
  const CancellationReasons = results.map(({ kind, item }) =>
    kind === "applied" ? { Code: "None" } : { Code: "ConditionalCheckFailed", Message: CONDITION_FAILED, Item: item },
  );
  const codes = CancellationReasons.map(({ Code }) => Code).join(", ");
  const Message = `Transaction cancelled, please refer cancellation reasons for specific reasons [${codes}]`;
  return failure("TransactionCanceledException", { CancellationReasons, Message });
}

function failure(name: string, members: object): SdkReply {
  return reply(400, { __type: `com.amazonaws.dynamodb.v20120810#${name}`, ...members });
}

function reply(statusCode: number, members: object): SdkReply {
  const headers = { "content-type": "application/x-amz-json-1.0", "x-amzn-requestid": randomUUID() };
  return { statusCode, headers, body: Buffer.from(JSON.stringify(members)) };
}
