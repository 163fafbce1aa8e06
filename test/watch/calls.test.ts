// Which calls are effects. A handler makes one and then throws, and the retry shows what the kit made of it.
import { randomUUID } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer } from "node:net";
import { DynamoDBClient, ExecuteStatementCommand, PutItemCommand } from "@aws-sdk/client-dynamodb";
import { PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { GetSecretValueCommand, SecretsManagerClient } from "@aws-sdk/client-secrets-manager";
import { PublishCommand, SNSClient } from "@aws-sdk/client-sns";
import axios from "axios";
import { Redis } from "ioredis";
import { uncaptured } from "lambda-idempotency-kit";
import { describe, expect, onTestFinished, test } from "vitest";
import { faultyClient, loseReply } from "../support/faults.ts";
import { answering, CREATED, closedServer, listen, setUpWatch, startServer } from "./bed.ts";
import { CHARGES } from "./clients.ts";

const { local, TableName, protect, runsAgainAfter, save, read } = await setUpWatch();
const aws = ({ url }) => ({ ...local.clientConfig, endpoint: url, maxAttempts: 1, forcePathStyle: true });

describe.each(Object.entries(CHARGES))("a POST through %s", (_name, charge) => {
  test("leaves only once the record is marked, and the record names its host alone", async () => {
    let recordAtArrival: unknown;
    const provider = await startServer(async () => {
      recordAtArrival = await service.record();
    });
    const service = protect(() => charge(provider).then(() => CREATED));
    expect(await service.send()).toEqual(CREATED);
    expect(recordAtArrival).toMatchObject({
      afterCrash: "hold",
      effects: { names: [`POST to 127.0.0.1:${provider.port}`] },
    });
    expect(recordAtArrival).not.toHaveProperty("expiresAt");
  });

  test.each([200, 402, 408, 409, 500, 503])("that gets a %i is an effect", async (status) => {
    const provider = await answering(status);
    expect(await runsAgainAfter(() => charge(provider))).toBe(false);
  });

  test.each([400, 401, 403, 404, 422, 429])("that gets a %i was not carried out", async (status) => {
    const provider = await answering(status);
    expect(await runsAgainAfter(() => charge(provider))).toBe(true);
    expect(provider.requests).toHaveLength(2);
  });

  test("that finds no connection was not carried out", async () => {
    const nobody = await closedServer();
    expect(await runsAgainAfter(() => charge(nobody))).toBe(true);
  });

  test("whose connection breaks is an effect", async () => {
    const provider = await startServer((request) => request.socket.destroy());
    expect(await runsAgainAfter(() => charge(provider))).toBe(false);
  });

  test("that is redirected to a 404 is an effect", async () => {
    const provider = await startServer((request, response) => {
      response.writeHead(request.method === "POST" ? 303 : 404, { location: "/gone" }).end("{}");
    });
    expect(await runsAgainAfter(() => charge(provider))).toBe(false);
  });

  test("that gets a 503, and then a 429 when it is sent again, is an effect", async () => {
    const provider = await startServer((_request, response) => {
      response.statusCode = provider.requests.length === 1 ? 503 : 429;
    });
    const twice = () => charge(provider).finally(() => charge(provider));
    expect(await runsAgainAfter(twice)).toBe(false);
  });

  test("inside a step or `uncaptured` is no effect", async () => {
    const provider = await answering(200);
    const run = () => charge(provider).then(Boolean);
    expect(await runsAgainAfter((once) => once.step("charge", { run, recover: () => "unknown" }))).toBe(true);
    expect(await runsAgainAfter(() => uncaptured(run))).toBe(true);
    expect(provider.requests).toHaveLength(3);
  });
});

describe("the AWS SDK", () => {
  const put = (client) =>
    client.send(
      new PutItemCommand({
        TableName,
        Item: { id: { S: randomUUID() } },
        ConditionExpression: "attribute_not_exists(id)",
      }),
    );
  const partiQl = (Statement) =>
    new DynamoDBClient(local.clientConfig).send(new ExecuteStatementCommand({ Statement }));
  const upload = (server) => new S3Client(aws(server)).send(new PutObjectCommand({ Bucket: "a", Key: "b", Body: "c" }));

  test.each([
    ["a get", true, () => read()],
    ["a put", false, () => save("a")],
    ["a put that fails its condition", true, () => save("a", { ConditionExpression: "attribute_exists(id)" })],
    ["a put to a missing table", true, () => save("a", { TableName: "missing" })],
    [
      "a put whose reply is lost, and whose resend fails its condition",
      false,
      () => put(faultyClient(local, "PutItem", loseReply).client),
    ],
    ["a SELECT in PartiQL", true, () => partiQl(`SELECT * FROM "${TableName}" WHERE id = 'a'`)],
    ["an INSERT in PartiQL", false, () => partiQl(`INSERT INTO "${TableName}" VALUE {'id': '${randomUUID()}'}`)],
    ["a put that finds no connection", true, async () => put(new DynamoDBClient(aws(await closedServer())))],
    ["a put that gets a 500", false, async () => put(new DynamoDBClient(aws(await answering(500))))],
    ["an upload", false, async () => upload(await answering(200))],
    ["an upload that S3 rejects with a 412", true, async () => upload(await answering(412))],
    [
      "a publish",
      false,
      async () => new SNSClient(aws(await answering(200))).send(new PublishCommand({ Message: "a" })),
    ],
    [
      "reading a secret",
      true,
      async () =>
        new SecretsManagerClient(aws(await answering(200))).send(new GetSecretValueCommand({ SecretId: "a" })),
    ],
  ])("after %s, a retry runs: %s", async (_name, runs, call) => {
    expect(await runsAgainAfter(call)).toBe(runs);
  });

  const signed = (service) =>
    `AWS4-HMAC-SHA256 Credential=local/20260101/us-east-1/${service}/aws4_request, Signature=0`;
  const json = (target) => ({ "content-type": "application/x-amz-json-1.0", "x-amz-target": target });
  const form = (service) => ({ "content-type": "application/x-www-form-urlencoded", authorization: signed(service) });

  test.each([
    ["GetItem", true, "/", json("DynamoDB_20120810.GetItem"), "{}"],
    ["PutItem", false, "/", json("DynamoDB_20120810.PutItem"), "{}"],
    ["AssumeRole", true, "/", form("sts"), "RoleArn=a&Action=AssumeRole&Version=1"],
    ["PutMetricData", true, "/", form("monitoring"), "Action=PutMetricData"],
    [
      "PutMetricData in CBOR",
      true,
      "/service/G/operation/PutMetricData",
      { authorization: signed("monitoring"), "smithy-protocol": "rpc-v2-cbor" },
      "a",
    ],
    ["PutLogEvents", true, "/", json("Logs_20140328.PutLogEvents"), "{}"],
    ["DeleteLogGroup", false, "/", json("Logs_20140328.DeleteLogGroup"), "{}"],
    ["PutTraceSegments", true, "/TraceSegments", { authorization: signed("xray") }, "{}"],
    ["a Publish whose message names a read", false, "/", form("sns"), "Message=%26Action%3DGetItem&Action=Publish"],
    ["a signed call to an API's own code", false, "/", form("execute-api"), "Action=GetOrder"],
  ])(
    "after %s from a client that the kit has not reached, a retry runs: %s",
    async (_name, runs, path, headers, body) => {
      const { url } = await answering(200);
      expect(await runsAgainAfter(() => axios.post(url + path, body, { headers, proxy: false }))).toBe(runs);
    },
  );
});

describe("other HTTP", () => {
  const grant = (type) => ({ method: "POST", body: new URLSearchParams({ grant_type: type }) });

  test.each([
    ["a GET", true, "/", {}],
    ["a HEAD", true, "/", { method: "HEAD" }],
    ["a DELETE", false, "/", { method: "delete" }],
    ["a request for a client's OAuth token", true, "/oauth/token", grant("client_credentials")],
    ["a request that uses up a refresh token", false, "/oauth/token", grant("refresh_token")],
    ["a charge whose body names a grant", false, "/charges", grant("client_credentials")],
    ["a POST to a business API's /api/v1/logs", false, "/api/v1/logs", { method: "POST" }],
    [
      "a POST that passes on a client's X-Amz-Target",
      false,
      "/charges",
      { method: "POST", headers: { "x-amz-target": "a.GetItem" } },
    ],
  ])("after %s, a retry runs: %s", async (_name, runs, path, init) => {
    const { url } = await answering(200);
    expect(await runsAgainAfter(() => fetch(url + path, init))).toBe(runs);
  });

  test.each([
    ["an aborted signal", { signal: AbortSignal.abort() }],
    ["a header that it refuses", { headers: { "transfer-encoding": "chunked" } }],
  ])("a fetch with %s was not carried out", async (_name, more) => {
    const { url } = await answering(200);
    expect(await runsAgainAfter(() => fetch(url, { method: "POST", body: "a", ...more }))).toBe(true);
  });

  test.each([
    ["fetch", CHARGES.fetch],
    ["axios", CHARGES.axios],
    ["the AWS SDK", (server) => new SNSClient(aws(server)).send(new PublishCommand({ Message: "a" }))],
  ])("a call through %s whose TLS handshake fails was not carried out", async (_name, send) => {
    const port = await listen(createServer((socket) => socket.end("This is not TLS.")));
    expect(await runsAgainAfter(() => send({ url: `https://127.0.0.1:${port}` }))).toBe(true);
  });

  test("a fetch keeps headers that are given as an iterator", async () => {
    const tokens = [];
    const { url } = await startServer(({ headers }) => tokens.push(headers.authorization));
    const headers = new Map([["authorization", "Bearer a"]]).entries();
    await protect(() => fetch(url, { method: "POST", headers }).then(() => CREATED)).send();
    expect(tokens).toEqual(["Bearer a"]);
  });

  test("a put in the generator of an upload counts, although the upload is refused", async () => {
    const { url } = await answering(429);
    async function* rows() {
      await save("a");
      yield Buffer.from("row");
    }
    expect(await runsAgainAfter(() => fetch(url, { method: "POST", duplex: "half", body: rows() }))).toBe(false);
  });

  test("a server in the process answers its own clients without a mark", async () => {
    const port = await listen(createHttpServer((_request, response) => response.end("ok")));
    expect(await runsAgainAfter(() => fetch(`http://127.0.0.1:${port}`).then((reply) => reply.text()))).toBe(true);
  });
});

describe("a connection that is not HTTP", () => {
  const echo = () => listen(createServer((socket) => socket.pipe(socket)));
  async function say(port, ...messages) {
    const socket = connect(port, "127.0.0.1");
    for (const message of messages) {
      socket.write(message);
      await once(socket, "data");
    }
    socket.destroy();
  }

  test("is an effect, whatever its bytes look like", async () => {
    const port = await echo();
    expect(await runsAgainAfter(() => say(port, "SELECT 1"))).toBe(false);
    expect(await runsAgainAfter(() => say(port, "GET / HTTP/1.1\r\n\r\n", "INSERT"))).toBe(false);
  });

  test("that is refused was not carried out", async () => {
    const { port } = await closedServer();
    expect(await runsAgainAfter(() => say(port, "INSERT"))).toBe(true);
  });

  test("that a step opens, and talks over from replies' listeners, is no effect", async () => {
    const port = await echo();
    const run = () =>
      new Promise((done) => {
        const socket = connect(port, "127.0.0.1");
        socket
          .once("data", () => socket.once("data", () => done(socket.destroy() && "sent")).write("DATA"))
          .write("HELO");
      });
    expect(await runsAgainAfter((once) => once.step("mail", { run, recover: () => "unknown" }))).toBe(true);
  });

  test("counts although it was opened inside `uncaptured`, and writes from a reply's listener", async () => {
    const port = await echo();
    async function call() {
      const socket = uncaptured(() => connect(port, "127.0.0.1").once("data", () => socket.write("INSERT")));
      uncaptured(() => socket.write("hello"));
      for (const _reply of [1, 2]) await once(socket, "data");
      socket.destroy();
    }
    expect(await runsAgainAfter(call)).toBe(false);
  });

  test.each([
    ["GET and HGET", true, (redis) => redis.pipeline().get("a").hget("b", "c").exec()],
    ["SET", false, (redis) => redis.set("a", "b")],
    ["a GET and an INCR in one write", false, (redis) => redis.pipeline().get("a").incr("a").exec()],
    ["a SET whose value is a GET", false, (redis) => redis.set("a", "*1\r\n$3\r\nGET\r\n")],
  ])("after Redis's %s, a retry runs: %s", async (_name, runs, use) => {
    const okToEach = (socket) =>
      socket.on("data", (data) => socket.write("+OK\r\n".repeat(`${data}`.match(/^\*[2-9]\r\n/gm).length)));
    const port = await listen(createServer(okToEach));
    async function call() {
      const redis = new Redis(port, "127.0.0.1", { protocol: 2, enableReadyCheck: false });
      onTestFinished(() => redis.disconnect());
      await use(redis);
    }
    expect(await runsAgainAfter(call)).toBe(runs);
  });

  test("UDP, and what is written to the log, are no effects", async () => {
    const collector = createSocket("udp4");
    await new Promise((bound) => collector.bind(0, "127.0.0.1", bound));
    onTestFinished(() => void collector.close());
    async function call() {
      collector.send("orders:1|c", collector.address().port, "127.0.0.1");
      process.stderr.write(" ");
      await once(collector, "message");
    }
    expect(await runsAgainAfter(call)).toBe(true);
  });
});
