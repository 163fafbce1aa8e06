import { randomUUID as newId } from "node:crypto";
import { Agent } from "node:http";
import { DynamoDBClient, PutItemCommand } from "@aws-sdk/client-dynamodb";
import { GetSecretValueCommand, SecretsManagerClient } from "@aws-sdk/client-secrets-manager";
import { DeleteMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import axios from "axios";
import { uncaptured } from "lambda-idempotency-kit/capture";
import Stripe from "stripe";
import { describe, expect, test } from "vitest";
import { bodyOf } from "../support/kit.ts";
import { meeting, ok, setUpCapture, startProvider } from "./bed.ts";

const earlierFetch = fetch;
const { TableName, local, captured, put, lock, stored } = await setUpCapture();

const stripe = ({ port }, more) =>
  new Stripe("sk_test_local", { host: "127.0.0.1", port, protocol: "http", telemetry: false, ...more });
const CHARGES = {
  fetch: ({ url }) => fetch(`${url}/secret`, { method: "POST", body: "a" }),
  "a fetch that was imported first": ({ url }) => earlierFetch(`${url}/secret`, { method: "POST", body: "a" }),
  axios: ({ url }) => axios.post(`${url}/secret`, "a", { proxy: false }),
  "Stripe's SDK": (provider) => stripe(provider).charges.create({ amount: 1 }),
  "Stripe's SDK on fetch": (provider) =>
    stripe(provider, { httpClient: Stripe.createFetchHttpClient() }).charges.create({ amount: 1 }),
  "another AWS service": ({ url }) =>
    new SQSClient({ ...local.clientConfig, endpoint: url, md5: false }).send(
      new DeleteMessageCommand({ QueueUrl: `${url}/1/jobs`, ReceiptHandle: "a" }),
    ),
};

describe.each(Object.entries(CHARGES))("a call through %s", (_name, charge) => {
  test("leaves after the write before it, on a new connection and on a used one", async () => {
    let id = "";
    const provider = await startProvider(() => stored(id));
    const { run, reasons } = captured(async () => {
      await put({ id });
      await charge(provider);
      return ok();
    });
    const ids = [newId(), newId()];
    for (id of ids) await run();
    expect(provider.requests.map(({ saw }) => saw)).toEqual(ids.map((id) => ({ id })));
    expect(reasons()).toEqual(ids.map(() => expect.stringMatching(/^(POST to 127.0.0.1:\d+ |DeleteMessage).*`once\./)));
    expect(reasons().join()).not.toContain("secret");
  });

  test("is made once by four keys that race for a lock", async () => {
    const [provider, id, meet] = [await startProvider(), newId(), meeting(4)];
    const { run } = captured(async () => {
      try {
        await lock(id);
      } catch {
        return { statusCode: 409 };
      }
      await meet();
      await charge(provider);
      return ok();
    });
    const responses = await Promise.all([run(), run(), run(), run()]);
    expect(responses.map(({ statusCode }) => statusCode).sort()).toEqual([200, 409, 409, 409]);
    expect(provider.requests).toHaveLength(1);
  });
});

describe.each([
  ["fetch", ({ url }) => fetch(url)],
  ["axios", ({ url }) => axios.head(url, { proxy: false })],
  [
    "GetSecretValue",
    ({ url }) =>
      new SecretsManagerClient({ ...local.clientConfig, endpoint: url }).send(
        new GetSecretValueCommand({ SecretId: "a" }),
      ),
  ],
])("a read through %s", (_name, read) => {
  test("passes before a write, and steps aside after one", async () => {
    const id = newId();
    const provider = await startProvider(() => stored(id));
    const { run, reasons } = captured(async () => {
      await read(provider);
      await put({ id });
      const before = reasons().length;
      await read(provider);
      return ok({ before });
    });
    expect(bodyOf(await run())).toEqual({ before: 0 });
    expect(provider.requests.map(({ saw }) => saw)).toEqual([undefined, { id }]);
    expect(reasons()).toEqual([expect.stringMatching(/reads while writes are pending/)]);
  });
});

test("uncaptured calls, a credential provider's and logs pass while a write is pending", async () => {
  const id = newId();
  const provider = await startProvider(() => stored(id));
  // About to expire, so that the SDK asks again for each call.
  const fresh = () => ({ ...local.clientConfig.credentials, expiration: new Date(Date.now() + 60_000) });
  const credentials = () => CHARGES.axios(provider).then(fresh);
  const client = new DynamoDBClient({ ...local.clientConfig, credentials });
  const { run, reasons } = captured(async () => {
    await put({ id });
    await uncaptured(() => Promise.all([CHARGES.fetch(provider), CHARGES.axios(provider)]));
    await client.send(new PutItemCommand({ TableName, Item: { id: { S: newId() } } }));
    process.stderr.write(" ");
    return ok();
  });
  await run();
  expect(provider.requests.length).toBeGreaterThan(2);
  expect(provider.requests.filter(({ saw }) => saw)).toEqual([]);
  expect(reasons()).toEqual([]);
});

const httpAgent = new Agent({ keepAlive: true, maxSockets: 1 });
// Node exports none of undici's classes, but loads them with `Headers`.
new Headers();
const Dispatcher = globalThis[Symbol.for("undici.globalDispatcher.1")].constructor;
const [single, pool] = [new Dispatcher({ connections: 1 }), new Dispatcher({ connections: 2 })];

test.each([
  ["an agent of node:http", (url, body) => axios.post(url, body, { httpAgent, proxy: false })],
  ["a client of undici", (url, body) => earlierFetch(url, { method: "POST", body, dispatcher: single })],
  ["a pool of undici", (url, body) => fetch(url, { method: "POST", body, dispatcher: pool })],
])("requests that queue in %s each commit their own write first, and no other's", async (_name, send) => {
  const [ids, meet] = [Array.from({ length: 5 }, () => newId()), meeting(5)];
  const provider = await startProvider(() => Promise.all(ids.map(stored)));
  const allCalled = meeting(5);
  const { run, reasons } = captured(async ({ body }) => {
    const { at } = JSON.parse(body);
    await put({ id: ids[at] });
    await meet();
    if (at < 4) await send(provider.url, `${at}`);
    await allCalled();
    return ok();
  });
  await Promise.all(ids.map((_id, at) => run({ body: { at } })));
  for (const { body, saw } of provider.requests) {
    expect({ own: saw[body], bystander: saw[4] }).toEqual({ own: { id: ids[body] } });
  }
  expect(reasons()).toHaveLength(4);
});

test("a fetch that waits sends what it was given, whatever the handler changes meanwhile", async () => {
  const provider = await startProvider();
  const { run } = captured(async () => {
    const [url, init] = [new URL(`${provider.url}/first`), { method: "POST", headers: { n: "1" }, body: "one" }];
    const sent = fetch(url, init);
    url.pathname = "/second";
    init.headers.n = "2";
    return ok(await (await sent).json());
  });
  expect(bodyOf(await run())).toEqual({ id: "ch_1" });
  expect(provider.requests).toMatchObject([{ url: "/first", body: "one", headers: { n: "1", "content-length": "3" } }]);
});

test("a call that nobody awaits is dropped with its abandoned run, without an unhandled rejection", async () => {
  const [provider, id] = [await startProvider(), newId()];
  const notify = async () => void (await CHARGES.fetch(provider));
  const { run } = captured(async () => {
    if (await lock(id).then(() => false, Boolean)) return { statusCode: 409 };
    await uncaptured(() => put({ id }));
    notify();
    return ok();
  });
  expect(await run()).toMatchObject({ statusCode: 409 });
  expect(provider.requests).toEqual([]);
});

test("an abandoned run that retries for ever does not keep the request from its answer", async () => {
  const [provider, id] = [await startProvider(), newId()];
  const { run } = captured(async () => {
    if (await lock(id).then(() => false, Boolean)) return { statusCode: 409 };
    await uncaptured(() => put({ id }));
    while (await CHARGES.fetch(provider).then(() => false, Boolean));
    return ok();
  });
  expect(await run()).toMatchObject({ statusCode: 409 });
  expect(provider.requests).toEqual([]);
});
