// Handlers as teams write them: streams, module-level state, and calls that nobody awaits.
import { randomUUID as newId } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { createServer, request } from "node:http";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { GetObjectCommand, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { GetSecretValueCommand, SecretsManagerClient } from "@aws-sdk/client-secrets-manager";
import { UpdateCommand } from "@aws-sdk/lib-dynamodb";
import axios from "axios";
import { uncaptured } from "lambda-idempotency-kit/capture";
import { describe, expect, onTestFinished, test } from "vitest";
import { bodyOf } from "../support/kit.ts";
import { meeting, ok, setUpCapture, startProvider } from "./bed.ts";

const { TableName, local, db, captured, get, put, lock, stored } = await setUpCapture();
const s3 = (endpoint) => new S3Client({ ...local.clientConfig, endpoint, forcePathStyle: true });
const OBJECT = { Bucket: "imports", Key: "rows.csv" };

/** The first run loses its lock to a rival, and goes on to `work`. The second finds the lock taken. */
function losingLock(work, afterwards = () => {}) {
  const id = newId();
  return captured(async () => {
    if (await lock(id).then(() => false, Boolean)) return { statusCode: 409, body: await afterwards() };
    await uncaptured(() => put({ id }));
    await work();
    return ok();
  });
}

describe("a write made as a download's rows arrive stays pending", () => {
  const lines = (input, onRow) => once(createInterface({ input }).on("line", onRow), "close");
  test.each([
    ["S3", async (url, onRow) => lines((await s3(url).send(new GetObjectCommand(OBJECT))).Body, onRow)],
    ["axios", async (url, onRow) => lines((await axios(url, { responseType: "stream", proxy: false })).data, onRow)],
    ["fetch", async (url, onRow) => lines(Readable.fromWeb((await fetch(url)).body), onRow)],
    [
      "fetch, piped",
      async (url, onRow) =>
        (await fetch(url)).body.pipeTo(new WritableStream({ write: (row) => onRow(`${Buffer.from(row)}`.trim()) })),
    ],
  ])("from %s", async (_name, download) => {
    const ids = [newId(), newId(), newId()];
    let sendRow = () => {};
    const server = createServer((_request, response) => {
      const left = [...ids];
      sendRow = () => (left.length ? response.write(`${left.shift()}\n`) : response.end());
      sendRow();
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void server.close().closeAllConnections());
    const { run, reasons } = captured(async () => {
      const writes = [];
      await download(`http://127.0.0.1:${server.address().port}`, (id) => void writes.push(put({ id }).then(sendRow)));
      await Promise.all(writes);
      return ok({ early: (await Promise.all(ids.map(stored))).filter(Boolean) });
    });
    expect(bodyOf(await run())).toEqual({ early: [] });
    expect(await Promise.all(ids.map(stored))).toEqual(ids.map((id) => ({ id })));
    expect(reasons()).toEqual([]);
  });
});

test("an upload to S3 comes after the write before it, with its stream whole", async () => {
  const id = newId();
  const provider = await startProvider(() => stored(id));
  const { run, reasons } = captured(async () => {
    await put({ id });
    const Body = Readable.from([Buffer.from("one,two")]);
    await s3(provider.url).send(new PutObjectCommand({ ...OBJECT, Body, ContentLength: 7 }));
    return ok();
  });
  await run();
  expect(provider.requests).toMatchObject([{ saw: { id }, body: expect.stringContaining("one,two") }]);
  expect(reasons()).toEqual([expect.stringMatching(/^PutObject on S3 /)]);
});

test("writes of more than 4 MB step aside, and all are stored", async () => {
  const ids = Array.from({ length: 12 }, () => newId());
  const { run, reasons } = captured(async () => {
    for (const id of ids) await put({ id, text: "x".repeat(380_000) });
    return ok();
  });
  await run();
  expect((await Promise.all(ids.map(stored))).map(({ id }) => id)).toEqual(ids);
  expect(reasons()).toEqual([expect.stringMatching(/more than one transaction/)]);
});

describe("a run that lost its race", () => {
  // Vitest fails the file on an unhandled rejection or an uncaught exception, where Lambda ends the process.
  test.each([
    ["an async function round fetch", async (url) => void (await fetch(url, { method: "POST" }))],
    ["an async function round the SDK", async () => void (await get(newId()))],
    ["axios", (url) => axios.post(url, "a", { proxy: false })],
    ["node:http", (url) => request(url, { method: "POST" }).end()],
  ])("does not end the process by a call through %s that nobody awaits", async (_name, notify) => {
    const provider = await startProvider();
    const { run } = losingLock(async () => {
      notify(provider.url);
      await get(newId()).catch(() => sleep(100));
    });
    expect(await run()).toMatchObject({ statusCode: 409 });
    expect(provider.requests).toEqual([]);
  });

  test("gives back the module's mutex, although its handler has already thrown", async () => {
    let last = Promise.resolve();
    const inTurn = (task) => {
      const result = last.then(task);
      last = result.catch(() => {});
      return result;
    };
    const read = () => inTurn(() => get(newId()));
    const { run } = losingLock(() => Promise.all([read(), read(), read()]), read);
    expect(await run()).toMatchObject({ statusCode: 409 });
  }, 20_000);

  test("leaves no rejected promise in the module's cache of a secret", async () => {
    const provider = await startProvider();
    const secrets = new SecretsManagerClient({ ...local.clientConfig, endpoint: provider.url });
    let cached = null;
    const secret = async () => {
      cached ??= secrets.send(new GetSecretValueCommand({ SecretId: "a" }));
      await cached;
    };
    const { run } = losingLock(() => secret().then(() => fetch(provider.url, { method: "POST" })), secret);
    expect(await run()).toMatchObject({ statusCode: 409 });
    expect(provider.requests.map(({ headers }) => headers["x-amz-target"])).toEqual(["secretsmanager.GetSecretValue"]);
  });
});

test("a write through a loop that an earlier request started comes after the write before it", async () => {
  const jobs = new EventEmitter();
  const module = {};
  async function work() {
    for (;;) {
      const [id, done] = await once(jobs, "job");
      put({ id }).then(done);
    }
  }
  const { run, reasons } = captured(async () => {
    const id = newId();
    module.loop ??= work();
    await put({ id });
    await new Promise((done) => jobs.emit("job", `${id}+`, done));
    return ok({ first: Boolean(await stored(id)), second: Boolean(await stored(`${id}+`)) });
  });
  expect(bodyOf(await run())).toEqual({ first: false, second: false });
  expect(bodyOf(await run())).toEqual({ first: true, second: true });
  expect(reasons()).toEqual([expect.stringMatching(/^PutItem on .*earlier request.*`uncaptured`/)]);
});

test.each([
  ["alone", "SET #who = :now"],
  ["with a timestamp", "SET #who = :now, updatedAt = :now"],
])("of two approvals that each add an attribute %s, one sees both", async (_name, UpdateExpression) => {
  const [id, meet] = [newId(), meeting(2)];
  await put({ id, updatedAt: "never" });
  const { run } = captured(async ({ body }) => {
    const { Attributes } = await db.send(
      new UpdateCommand({
        TableName,
        Key: { id },
        UpdateExpression,
        ExpressionAttributeNames: { "#who": JSON.parse(body).who },
        ExpressionAttributeValues: { ":now": newId() },
        ReturnValues: "ALL_NEW",
      }),
    );
    await meet();
    return ok({ isApproved: Boolean(Attributes.legal && Attributes.finance) });
  });
  const responses = await Promise.all(["legal", "finance"].map((who) => run({ body: { who } })));
  expect(responses.filter((response) => bodyOf(response).isApproved)).toHaveLength(1);
});
