import type { Context, SQSEvent } from "aws-lambda";
import type { Local, LocalService } from "lambda-idempotency-kit/local";
import { eventBridgeSink, outboxPublisher, outboxSweeper, type Sweep } from "lambda-idempotency-kit/outbox";
import { telemetry } from "../../functions/shared/telemetry.ts";
import { EVENT_SOURCE, shopQueues } from "../shop/events.ts";
import { type LoadedFunction, localFunction } from "./functions.ts";
import { type AcceptedWebhook, startReceiver } from "./receiver.ts";
import { localSecrets } from "./sandbox/secrets-manager.ts";

export interface EventsOptions {
  /** Told of each webhook that the example receiver accepts. */
  onWebhook?: (webhook: AcceptedWebhook) => void;
}

export interface LocalEvents extends Required<Pick<LocalService, "publisher" | "consumers" | "schedules">> {
  /** Runs the sweeper now, on events of any age. */
  sweep(): Promise<Sweep>;
  stop(): Promise<void>;
}

const MASTER_SECRET = { name: "local/webhook-master", value: "local-webhook-master-secret" };
const SWEEP_EVERY_SECONDS = 15;

/** The publisher, the declared queues and an example receiver: the path that the stacks build on AWS. */
export async function startEvents(
  local: Local,
  named: (name: string) => LoadedFunction,
  { onWebhook, print }: EventsOptions & { print(line: string): void },
): Promise<LocalEvents> {
  localSecrets.set(MASTER_SECRET.name, MASTER_SECRET.value);
  process.env.WEBHOOK_MASTER_SECRET = MASTER_SECRET.name;
  const receiver = await startReceiver(local.dynamoDb, MASTER_SECRET.value, (webhook) => {
    print(describe(webhook));
    onWebhook?.(webhook);
  });

  const consumers: LocalEvents["consumers"] = {};
  for (const queue of shopQueues) {
    const consumer = named(queue.consumer);
    if (queue.urlVariable) process.env[queue.urlVariable] = local.queueUrl(queue.name);
    async function handler(event: SQSEvent, context: Context): Promise<unknown> {
      for (const { body } of event.Records) await receiver.register(JSON.parse(body).detail.tenant);
      return consumer.handler(event, context);
    }
    const { eventTypes, batchSize, visibilityTimeoutSeconds, maxReceiveCount } = queue;
    const mapping = { eventTypes, batchSize, visibilityTimeoutSeconds, maxReceiveCount };
    consumers[queue.name] = { ...localFunction(consumer), ...mapping, handler };
  }

  const sink = eventBridgeSink({ eventBusName: "shop", source: EVENT_SOURCE });
  const outbox = { client: local.dynamoDb.client, sink, ...telemetry };
  const sweeper = outboxSweeper({ ...outbox, minAgeSeconds: SWEEP_EVERY_SECONDS });
  return {
    publisher: outboxPublisher(outbox),
    consumers,
    schedules: { OutboxSweeper: { handler: sweeper, everySeconds: SWEEP_EVERY_SECONDS } },
    sweep: outboxSweeper({ ...outbox, minAgeSeconds: 0 }),
    stop: receiver.stop,
  };
}

/** Tenants and data are users' text: a terminal must get no control character from them. */
function describe({ tenant, event: { type, id, data } }: AcceptedWebhook): string {
  const line = `Webhook accepted: ${type} ${id} for ${tenant}, signature verified: ${JSON.stringify(data)}`;
  return line.replace(/\p{Cc}/gu, "\ufffd");
}
