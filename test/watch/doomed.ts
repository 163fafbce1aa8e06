// One request in a process of its own, which kills itself after its call if it is told to. deaths.ts starts it.
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:http2";
import { Worker } from "node:worker_threads";
import { DynamoDBClient, PutItemCommand } from "@aws-sdk/client-dynamodb";
import middy6 from "@middy/core";
import axios from "axios";
import Bluebird from "bluebird";
import Bottleneck from "bottleneck";
import { idempotency, idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import middy7 from "middy7";
import pg from "pg";
import Stripe from "stripe";

const job = JSON.parse(process.argv[2]);
const { key, url, clientConfig, table, ordersTable: TableName } = job;
const client = new DynamoDBClient(clientConfig);
const put = () => client.send(new PutItemCommand({ TableName, Item: { id: { S: randomUUID() }, key: { S: key } } }));
const limiter = new Bottleneck({ maxConcurrent: 1 });
const postScript = `fetch(${JSON.stringify(url)}, { method: "POST" })`;
const session = job.call === "HTTP/2, on a session opened at load" && connect(url);
if (session) await once(session, "connect");
const postOver = (opened) => once(opened.request({ ":method": "POST" }).end(), "response");

const CALLS = {
  "a put": put,
  "a put through Bottleneck": () => limiter.schedule(put),
  "a put through Bluebird": () => Bluebird.delay(1).then(put),
  fetch: () => fetch(url, { method: "POST" }),
  axios: () => axios.post(url, "a", { proxy: false }),
  "Stripe's SDK": () =>
    new Stripe("sk_test_local", {
      host: "127.0.0.1",
      port: new URL(url).port,
      protocol: "http",
      telemetry: false,
    }).charges.create({ amount: 1 }),
  "HTTP/2": () => postOver(connect(url)),
  "HTTP/2, on a session opened at load": () => postOver(session),
  execFileSync: () => execFileSync(process.execPath, ["-e", postScript]),
  "a worker": async () => {
    const workerData = new Int32Array(new SharedArrayBuffer(4));
    const script = `${postScript}.then(() => (require("worker_threads").workerData[0] = 1))`;
    await once(new Worker(script, { eval: true, execArgv: [], workerData }), "exit");
    if (!workerData[0]) throw new Error("The worker was ended before its call.");
  },
  pg: () =>
    new pg.Pool({ host: "127.0.0.1", user: "test", database: "postgres", ssl: false, ...job.postgres }).query(
      "INSERT INTO invoices VALUES ($1)",
      [key],
    ),
  "a read": () => fetch(url),
};

async function work() {
  await CALLS[job.call]();
  if (job.dies) process.kill(process.pid, "SIGKILL");
  return { statusCode: 201, body: '{"code":"created"}' };
}

// A retry comes after the lease has ended.
const { now } = Date;
if (!job.dies) Date.now = () => now() + 600_000;
const options = { client, table, observe() {}, capture: job.captures ? awsSdk() : undefined };
const WAYS = {
  "the wrapper": () => idempotent(work, options),
  "Middy 6": () => middy6().use(idempotency(options)).handler(work),
  "Middy 7": () => middy7().use(idempotency(options)).handler(work),
};

const { body } = await WAYS[job.way]()(httpApiEvent({ key }), lambdaContext());
process.stdout.write(body, () => process.exit());
