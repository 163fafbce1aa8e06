// A process of its own, in front of DynamoDB Local, which gives no transaction conflicts by itself.
// An item is busy for as long as a transaction on it is in flight, and any other write to it then fails.
import { once } from "node:events";
import { Agent, createServer, type IncomingMessage, request } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

interface Write {
  TableName: string;
  Item?: Record<string, unknown>;
  Key?: Record<string, unknown>;
}

interface Reply {
  status: number;
  body: Buffer | string;
}

const [target, delay] = process.argv.slice(2) as [string, string];
const DELAY_MS = Number(delay);
/** DynamoDB prepares a transaction's items and then commits them. */
const TRANSACTION_DELAY_MS = 2 * DELAY_MS;
const SINGLE_WRITES = ["PutItem", "UpdateItem", "DeleteItem"];

const agent = new Agent({ keepAlive: true });
const busy = new Set<string>();

/** Every table of the bench is keyed by `id` or by `pk`. */
function itemOf({ TableName, Item, Key }: Write): string {
  const { id, pk } = Item ?? Key ?? {};
  return JSON.stringify([TableName, id ?? pk]);
}

function failure(name: string, members: object = {}): Reply {
  return {
    status: 400,
    body: JSON.stringify({ __type: `com.amazonaws.dynamodb.v20120810#${name}`, message: name, ...members }),
  };
}

async function forward({ headers }: IncomingMessage, body: Buffer): Promise<Reply> {
  const [response] = await once(request(target, { method: "POST", headers, agent }).end(body), "response");
  return { status: response.statusCode, body: await buffer(response) };
}

async function transact(items: string[], send: () => Promise<Reply>): Promise<Reply> {
  if (items.some((item) => busy.has(item))) {
    const CancellationReasons = items.map((item) => ({ Code: busy.has(item) ? "TransactionConflict" : "None" }));
    await sleep(DELAY_MS);
    return failure("TransactionCanceledException", { CancellationReasons });
  }
  for (const item of items) busy.add(item);
  try {
    await sleep(TRANSACTION_DELAY_MS);
    return await send();
  } finally {
    for (const item of items) busy.delete(item);
  }
}

async function answer(incoming: IncomingMessage): Promise<Reply> {
  const body = await buffer(incoming);
  const operation = `${incoming.headers["x-amz-target"]}`.split(".")[1] as string;
  const input = JSON.parse(`${body}`);
  if (operation === "TransactWriteItems") {
    const members: Record<string, Write>[] = input.TransactItems;
    return transact(
      members.flatMap((member) => Object.values(member).map(itemOf)),
      () => forward(incoming, body),
    );
  }
  await sleep(DELAY_MS);
  const isConflict = SINGLE_WRITES.includes(operation) && busy.has(itemOf(input));
  return isConflict ? failure("TransactionConflictException") : forward(incoming, body);
}

const server = createServer({ keepAliveTimeout: 60_000 }, async (incoming, response) => {
  const { status, body } = await answer(incoming).catch(() => ({ status: 500, body: "{}" }));
  response.writeHead(status, { "content-type": "application/x-amz-json-1.0" }).end(body);
});
await once(server.listen(0, "127.0.0.1"), "listening");
process.on("disconnect", () => process.exit());
process.send?.(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
