import { randomUUID } from "node:crypto";
import { SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import { idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { errorReply } from "./faults.ts";
import { post } from "./kit.ts";

/** Makes one request whose captured send is refused for good. */
export async function sendToRefusingQueue({ local, options }, more) {
  const requestHandler = { handle: () => errorReply(403, "AccessDenied") };
  const sqs = new SQSClient({ ...local.clientConfig, requestHandler });
  const QueueUrl = `${local.endpoint}/1/${randomUUID()}`;
  const handler = async () => void (await sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: "a" })));
  await post(idempotent(handler, { ...options, capture: awsSdk(), ...more }), { key: randomUUID() });
}
