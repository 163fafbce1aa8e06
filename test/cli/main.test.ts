import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:net";
import { json as bodyOf } from "node:stream/consumers";
import { marshall } from "@aws-sdk/util-dynamodb";
import { expect, test, vi } from "vitest";
import { clientConfig } from "../../lib/cli/tables.ts";
import { setUpOperator } from "../support/operator.ts";

const { command, json, hang, uncredited, recordsFor, local } = await setUpOperator();

function program(args, nodeOptions = []) {
  const env = { AWS_EC2_METADATA_DISABLED: "true", AWS_CONFIG_FILE: "missing", AWS_SHARED_CREDENTIALS_FILE: "missing" };
  const line = [...nodeOptions, "--import", "tsx", "lib/cli/main.ts", ...args];
  return new Promise((resolve) => execFile(process.execPath, line, { env }, (...ended) => resolve(ended)));
}

test("the program needs no AWS set-up on loopback, and its exit code and JSON reach the shell", async () => {
  await hang("live");
  const args = ["resolve", "live", "--release", "--json", "--endpoint", local.endpoint, "--table", local.table];
  const [error, stdout, stderr] = await program(args);
  expect(error.code).toBe(4);
  expect(JSON.parse(stdout).outcome).toBe("refused");
  expect(stderr).toMatch(/^Scanned.*\nAn attempt holds this key.*\n$/);
});

test("stuck keeps no page of its scan: 240 MB of released keys pass through a heap of 128 MB", async () => {
  await uncredited("model");
  const [{ steps, ...record }] = await recordsFor("model");
  const item = JSON.stringify(marshall({ ...record, steps: [{ ...steps[0], result: "1".repeat(100_000) }] }));
  const items = Array(10).fill(item).join();
  const server = createHttpServer(async (request, response) => {
    const page = Number((await bodyOf(request)).ExclusiveStartKey?.pk.S ?? 0) + 1;
    response.end(`{"Items":[${items}]${page < 60 ? `,"LastEvaluatedKey":{"pk":{"S":"${page}"}}` : ""}}`);
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const args = ["stuck", "--json", "--limit", "5", "--endpoint", `http://127.0.0.1:${server.address().port}`];
  const [error, stdout] = await program([...args, "--table", "keys"], ["--max-old-space-size=128"]);
  server.close();
  expect(error.code).toBe(5);
  expect(JSON.parse(stdout).counts.uncommitted_step).toBe(2400);
}, 120_000);

test("only a loopback endpoint gets the dummy credentials", () => {
  for (const endpoint of ["http://localhost:8000", "http://127.0.0.1:1", "http://[::1]:8000"]) {
    expect(clientConfig({ endpoint, profile: "prod" }, {})).toMatchObject({ credentials: { accessKeyId: "local" } });
  }
  for (const endpoint of [undefined, "https://127.0.0.1.example"]) {
    const config = clientConfig({ endpoint, profile: "prod" }, {});
    expect(config.credentials).toEqual(undefined);
    expect(config.profile).toBe("prod");
  }
});

test("--help names every command, with nothing set up", async () => {
  const { code, out } = await command(["--help"], { IDEMPOTENCY_TABLE: undefined });
  expect(code).toBe(0);
  expect(out).toEqual(expect.stringMatching(/inspect.*stuck.*resolve.*redrive.*Exit codes/s));
});

test.each([
  [[], "Give a command"],
  [["constructor"], "Give a command"],
  [["inspect"], "one key or id"],
  [["inspect", "a", "b", "c"], "one key or id"],
  [["inspect", ""], "empty"],
  [["stuck", "--frobnicate"], "--frobnicate"],
  [["redrive", "--tenant", "acme"], "does not take --tenant"],
  [["inspect", "a", "--record="], "empty"],
  [["inspect", "a", "--tenant", "x", "--tenant", "y"], "--tenant is given twice"],
  [["inspect", "a", "b", "--limit", "1"], "two ids"],
  [["stuck", "--limit", "0"], "--limit"],
  [["redrive", "--since", "2026-12-25T17:00"], "with its zone"],
  [["redrive", "--since", "2026-02-30"], "--since takes"],
  [["redrive", "--since="], "--since takes"],
  [["redrive", "--since", "1h", "--until", "2h"], "before --until"],
  [["redrive", "id", "--type", "order.created"], "not both"],
  [["redrive", "--sent"], "--sent needs"],
  [["stuck", "--endpoint", "localhost:8000"], "must be a URL"],
  [["stuck", "--table", ""], "IDEMPOTENCY_TABLE"],
  [["redrive", "--outbox-table", ""], "OUTBOX_TABLE"],
])("%j is a usage error that names its cause", async (args, cause) => {
  expect(await json(...args)).toMatchObject({ code: 2, error: expect.stringContaining(cause) });
});

test("a missing table and a server that hangs up are failures that name the place", async () => {
  expect(await json("stuck", "--table", "absent")).toMatchObject({
    code: 1,
    error: expect.stringMatching(/"absent".*ResourceNotFound/),
  });
  const server = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  await once(server, "listening");
  const endpoint = `http://127.0.0.1:${server.address().port}`;
  expect(await json("stuck", "--endpoint", endpoint)).toMatchObject({
    code: 1,
    error: expect.stringContaining(endpoint),
  });
  server.close();
});

test("a reply that stalls after its headers is given up, and its connection closed", async () => {
  const closed = [];
  const server = createHttpServer((_request, response) => {
    closed.push(once(response, "close"));
    response.writeHead(200, { "content-length": 100 }).write("{", () => closed.length === 1 && server.emit("stalled"));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  const report = json("stuck", "--endpoint", `http://127.0.0.1:${server.address().port}`);
  await once(server, "stalled");
  // Until each reply's headers have come, the SDK's own two timers stand beside the command's.
  while (vi.getTimerCount() > 1) await new Promise(setImmediate);
  await vi.advanceTimersByTimeAsync(60_000);
  expect(await report).toMatchObject({ code: 1, error: expect.stringContaining("No answer came in time") });
  await Promise.all(closed);
  server.close();
});
