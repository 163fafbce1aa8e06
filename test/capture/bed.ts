import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { DynamoDBDocumentClient, GetCommand, PutCommand, UpdateCommand } from "@aws-sdk/lib-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { awsSdk, uncaptured } from "lambda-idempotency-kit/capture";
import { onTestFinished } from "vitest";
import { watchedClient } from "../support/faults.ts";
import { post, setUpKit } from "../support/kit.ts";

export const NEW_VALUES = { ReturnValues: "UPDATED_NEW" };
export const ok = (body = {}) => ({ statusCode: 200, body: JSON.stringify(body) });

/** A table, and the calls that an unchanged handler would make on it. */
export async function setUpCapture() {
  const kit = await setUpKit();
  const { local, ordersTable: TableName } = kit;
  const db = DynamoDBDocumentClient.from(watchedClient(local).client);

  /** `run(request)` sends a request; `calls` lists the kit's own. */
  function captured(handler, options = {}, intercept = undefined) {
    const { client, calls } = watchedClient(local, intercept);
    const seen = [];
    const all = { ...kit.options, client, capture: awsSdk(), observe: (one) => seen.push(one), ...options };
    const wrapped = idempotent(handler, all);
    return {
      run: (request = {}, context = undefined) => post(wrapped, { key: randomUUID(), ...request }, context),
      wrapped,
      calls,
      reasons: (type = "unprotected") => seen.filter((one) => one.type === type).map(({ reason }) => reason),
    };
  }

  const get = async (id) => (await db.send(new GetCommand({ TableName, Key: { id }, ConsistentRead: true }))).Item;
  const put = (Item, more = {}) => db.send(new PutCommand({ TableName, Item, ...more }));
  return {
    ...kit,
    TableName,
    db,
    captured,
    get,
    put,
    /** What another process would see. */
    stored: (id) => uncaptured(() => get(id)),
    lock: (id) => put({ id }, { ConditionExpression: "attribute_not_exists(id)" }),
    add: (id, amount, more = {}) =>
      db.send(
        new UpdateCommand({
          TableName,
          Key: { id },
          UpdateExpression: "ADD n :amount",
          ExpressionAttributeValues: { ":amount": amount },
          ...more,
        }),
      ),
  };
}

/** A provider on loopback, for one test. `look()` is noted with each request as it arrives. */
export async function startProvider(look = () => undefined) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request;
    requests.push({ method, url, headers, body: await text(request), saw: await look() });
    response.setHeader("content-type", "application/json");
    response.end('{"id":"ch_1"}');
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.closeAllConnections();
    server.close();
  });
  const { port } = server.address();
  return { requests, port, url: `http://127.0.0.1:${port}` };
}

/** Resolves for all of its first `count` callers together, and for later ones at once. */
export function meeting(count) {
  let arrived = 0;
  let open = () => {};
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return () => {
    if (++arrived === count) open();
    return opened;
  };
}
