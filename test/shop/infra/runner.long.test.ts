import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { listen } from "../../../infra/local/listen.ts";

const DATA_DIR = mkdtempSync(join(tmpdir(), "runner-"));
afterAll(() => rmSync(DATA_DIR, { recursive: true, force: true }));

/** What `npm start` runs. Resolves once it is ready, or has exited. */
async function start(env = {}) {
  const child = spawn(process.execPath, ["--import", "tsx", "infra/local/main.ts"], {
    env: { ...process.env, DYNAMODB_ENDPOINT: "", PORT: "0", DATA_DIR, ...env },
  });
  const exited = once(child, "close").then(([code]) => code);
  onTestFinished(async () => {
    child.kill();
    await exited;
  });
  let output = "";
  await new Promise((done) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        output += text;
        if (output.includes("ready at")) done();
      });
    }
    exited.then(done);
  });
  const [url, dynamoDb] = [/ready at (\S+)/, /Local is at (\S+)/].map((pattern) => pattern.exec(output)?.[1]);
  return { child, exited, output, url, dynamoDb };
}

function order(url, headers = { Authorization: "Bearer alice" }) {
  const body = JSON.stringify({ customer_id: 1, items: [{ sku: "A", qty: 1, price: 1 }], shipping_address: "Here" });
  return fetch(`${url}/orders`, {
    method: "POST",
    body,
    headers: { "Content-Type": "application/json", "Idempotency-Key": DATA_DIR, ...headers },
  });
}

/** Linux only: the local addresses that listen on a port, as the kernel writes them. */
function listeningAddresses(url) {
  const port = Number(new URL(url).port).toString(16).toUpperCase().padStart(4, "0");
  const sockets = ["tcp", "tcp6"]
    .map((kind) => `/proc/net/${kind}`)
    .filter(existsSync)
    .map((file) => readFileSync(file, "utf8"))
    .join("");
  return [...sockets.matchAll(new RegExp(`: (\\w+):${port} \\S+ 0A`, "g"))].map(([, address]) => address.slice(-8));
}

test("it listens on loopback, Ctrl-C stops everything, and a restart replays", async () => {
  const first = await start();
  const made = await (await order(first.url)).text();
  if (process.platform === "linux")
    expect([first.url, first.dynamoDb].map(listeningAddresses)).toEqual([["0100007F"], ["0100007F"]]);
  first.child.kill("SIGINT");
  expect(await first.exited).toBe(0);
  await expect(fetch(first.dynamoDb)).rejects.toThrow();

  const retry = await order((await start()).url);
  expect(retry.headers.get("idempotent-replayed")).toBe("true");
  expect(await retry.text()).toEqual(made);
});

test("it uses a DynamoDB Local that already runs, with no JDK, and acts as a gateway would", async () => {
  const { url } = await start({ DYNAMODB_ENDPOINT: process.env.DYNAMODB_ENDPOINT, PATH: "" });
  expect((await order(url)).status).toBe(201);
  expect((await order(url, {})).status).toBe(401);
  expect((await fetch(`${url}/nothing`)).status).toBe(404);
  const headers = { Authorization: "Bearer alice", Origin: "http://localhost:5173" };
  expect((await fetch(`${url}/orders/%ff`, { headers })).status).toBe(400);
  expect((await fetch(`${url}/orders`, { method: "POST", headers, body: Buffer.alloc(7_000_000) })).status).toBe(413);
  expect(
    (await fetch(`${url}/orders`, { method: "OPTIONS", headers })).headers.get("access-control-allow-headers"),
  ).toContain("Idempotency-Key");
  expect((await order(url, headers)).headers.get("access-control-expose-headers")).toContain("Idempotent-Replayed");
});

test("with no JDK and no DynamoDB Local it says what to do", async () => {
  const { exited, output } = await start({ PATH: "" });
  expect(await exited).toBe(1);
  expect(output).toEqual(expect.stringMatching(/needs a JDK.*DYNAMODB_ENDPOINT/s));
});

test("with its port in use it says what to do", async () => {
  const other = await listen(createServer());
  onTestFinished(other.stop);
  const { exited, output } = await start({ PORT: new URL(other.url).port });
  expect(await exited).toBe(1);
  expect(output).toEqual(expect.stringMatching(/in use.*PORT=/));
});
