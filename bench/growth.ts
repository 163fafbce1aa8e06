import { randomUUID } from "node:crypto";
import { GCProfiler, getHeapStatistics } from "node:v8";
import { PutItemCommand } from "@aws-sdk/client-dynamodb";
import { type Idempotency, type IdempotencyOptions, idempotent, idempotentBatch } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { lambdaContext, sqsEvent } from "lambda-idempotency-kit/testing";
import { newRequest, orderBody } from "./contenders.ts";
import { interleaved, printTable, ratios, summary } from "./rounds.ts";
import { stubbedClient, stubbedTransport } from "./stubbed-client.ts";

/** Makes one invocation's event, and gives the function that handles it. */
type Work = (size: number) => () => Promise<unknown>;

const OPTIONS = {
  client: stubbedClient(),
  table: "keys",
  outboxTable: "outbox",
  operation: "orders",
  observe({ type }) {
    if (/^(new|commit)$/.test(type)) return;
    console.error(`A request was reported as ${type}, so the figures would not be those of a commit.`);
    process.exit(1);
  },
} satisfies IdempotencyOptions;

function request(handle: (once: Idempotency) => unknown, body?: string, more?: IdempotencyOptions): ReturnType<Work> {
  const handler = idempotent(async (_event, { idempotency }) => handle(idempotency), { ...OPTIONS, ...more });
  const event = newRequest(body);
  return () => handler(event, lambdaContext());
}

function putOrders(once: Idempotency, count: number): void {
  for (let at = 0; at < count; at++) once.put({ TableName: "orders", Item: { sku: "SKU-001", id: randomUUID() } });
}

const transport = stubbedTransport();

const WORKS: [name: string, usual: number, requests: number, work: Work][] = [
  ["a body of 100 KB", 102_400, 4, (bytes) => request(() => "saved", orderBody(bytes))],
  [
    "a response of 100 KB",
    102_400,
    4,
    (bytes) => {
      const body = orderBody(bytes);
      return request(() => ({ statusCode: 201, body }));
    },
  ],
  ["9 staged puts", 9, 50, (count) => request((once) => putOrders(once, count))],
  [
    "9 events",
    9,
    30,
    (count) =>
      request((once) => {
        for (let at = 0; at < count; at++) once.emit("order.created", { at });
      }),
  ],
  [
    "an SQS batch of 100",
    100,
    10,
    (count) => {
      const consume = idempotentBatch((_record, { idempotency }) => putOrders(idempotency, 1), OPTIONS);
      const event = sqsEvent(Array.from({ length: count }, () => JSON.parse(orderBody())));
      return () => consume(event, lambdaContext());
    },
  ],
  [
    "9 captured puts",
    9,
    3,
    (count) =>
      request(
        async () => {
          for (let at = 0; at < count; at++)
            await transport.send(new PutItemCommand({ TableName: "orders", Item: { id: { S: randomUUID() } } }));
        },
        undefined,
        { client: transport, capture: awsSdk() },
      ),
  ],
];

async function cpuOf(runs: ReturnType<Work>[]): Promise<number> {
  const before = process.cpuUsage();
  for (const run of runs) await run();
  const { user, system } = process.cpuUsage(before);
  return user + system;
}

/** What the heap has grown by, and all that was collected meanwhile. No peak can be higher. */
async function allocatedBy(runs: ReturnType<Work>[]): Promise<number> {
  const profiler = new GCProfiler();
  const before = getHeapStatistics().used_heap_size;
  profiler.start();
  for (const run of runs) await run();
  let bytes = getHeapStatistics().used_heap_size - before;
  for (const { beforeGC, afterGC } of profiler.stop().statistics)
    bytes += beforeGC.heapStatistics.usedHeapSize - afterGC.heapStatistics.usedHeapSize;
  return bytes;
}

export async function growth(): Promise<void> {
  const rows: string[][] = [];
  for (const [name, usual, requests, work] of WORKS) {
    const sizes = { usual, tenfold: usual * 10 };
    const row = [name];
    for (const measure of [cpuOf, allocatedBy]) {
      const samples = await interleaved(["usual", "tenfold"], 5, (size) =>
        measure(Array.from({ length: requests }, () => work(sizes[size]))),
      );
      row.push(summary(ratios(samples.tenfold, samples.usual), 1));
    }
    rows.push(row);
  }
  printTable("Ten times the work costs this many times as much", ["work", "CPU", "heap allocated"], rows);
}
