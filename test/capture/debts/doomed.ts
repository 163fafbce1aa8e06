// "Save, then publish" in a process of its own. deaths.long.test.ts bundles it, and kills it.
import { randomUUID } from "node:crypto";
import { DynamoDBClient, PutItemCommand } from "@aws-sdk/client-dynamodb";
import { EventBridgeClient, PutEventsCommand } from "@aws-sdk/client-eventbridge";
import { PublishCommand, SNSClient } from "@aws-sdk/client-sns";
import { SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import { idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";

const { clientConfig, config, table, ordersTable, QueueUrl, TopicArn, key, diesAfterCall } = JSON.parse(
  process.argv[2],
);
const client = new DynamoDBClient(clientConfig);
const sqs = new SQSClient({ ...config, useQueueUrlAsEndpoint: false });
const [sns, bus] = [new SNSClient(config), new EventBridgeClient(config)];

let calls = 0;
for (const { requestHandler } of [client, sqs, sns, bus].map((one) => one.config)) {
  const handle = requestHandler.handle.bind(requestHandler);
  requestHandler.handle = async (request, options) => {
    const reply = await handle(request, options);
    const isDescribe = request.headers["x-amz-target"]?.endsWith("DescribeTable");
    if (!isDescribe && ++calls === diesAfterCall) process.kill(process.pid, "SIGKILL");
    return reply;
  };
}

async function work() {
  const id = randomUUID();
  await client.send(new PutItemCommand({ TableName: ordersTable, Item: { id: { S: id }, key: { S: key } } }));
  await sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: id }));
  await sns.send(new PublishCommand({ TopicArn, Message: id }));
  await bus.send(
    new PutEventsCommand({ Entries: [{ Source: "shop", DetailType: "paid", Detail: JSON.stringify({ id }) }] }),
  );
  return { statusCode: 201, body: id };
}

// A retry comes after the lease has ended.
const { now } = Date;
if (!diesAfterCall) Date.now = () => now() + 600_000;
const { body } = await idempotent(work, { client, table, capture: awsSdk() })(httpApiEvent({ key }), lambdaContext());
process.stdout.write(body, () => process.exit());
