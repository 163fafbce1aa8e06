import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { EventBridgeClient } from "@aws-sdk/client-eventbridge";
import { CreateTopicCommand, SNSClient, SubscribeCommand } from "@aws-sdk/client-sns";
import { GetQueueAttributesCommand } from "@aws-sdk/client-sqs";
import { listen } from "../../infra/local/listen.ts";
import { DUMMY_AWS, startSqs } from "./events.ts";

/** SQS and SNS on fauxqs, and a bus that lists the entries that it is sent. */
export async function startDestinations() {
  const queues = await startSqs();
  const onBus = [];
  const bus = await listen(
    createServer(async (request, response) => {
      const { Entries = [] } = JSON.parse(await text(request));
      onBus.push(...Entries);
      response.end(JSON.stringify({ FailedEntryCount: 0, Entries: Entries.map(() => ({ EventId: randomUUID() })) }));
    }),
  );
  const sqs = queues.client;
  const sns = new SNSClient({ ...DUMMY_AWS, endpoint: sqs.config.endpoint });
  return {
    ...queues,
    onBus,
    clients: { sqs, sns, eventBridge: new EventBridgeClient({ ...DUMMY_AWS, endpoint: bus.url }) },
    stop: () => Promise.all([queues.stop(), bus.stop()]),
    /** A topic, and a queue that gets SNS's notifications of it. */
    async createTopic() {
      const QueueUrl = await queues.createQueue();
      const { TopicArn } = await sns.send(new CreateTopicCommand({ Name: randomUUID() }));
      const { Attributes } = await sqs.send(new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ["QueueArn"] }));
      await sns.send(new SubscribeCommand({ TopicArn, Protocol: "sqs", Endpoint: Attributes.QueueArn }));
      return { TopicArn, drain: async () => (await queues.drain(QueueUrl)).map(({ Body }) => JSON.parse(Body)) };
    },
  };
}
