// Run by scripts/postgres-check.sh, which starts the server.
import { randomUUID as newId } from "node:crypto";
import { uncaptured } from "lambda-idempotency-kit";
import pg from "pg";
import { afterAll, expect, test } from "vitest";
import { gate } from "../support/faults.ts";
import { bodyOf, passTime } from "../support/kit.ts";
import { runInChild } from "../watch/deaths.ts";
import { meeting, ok, setUpCapture } from "./bed.ts";

const port = Number(process.env.POSTGRES_PORT);
if (!port) throw new Error("Run `npm run check:postgres`, which starts Postgres.");
const kit = await setUpCapture();
const { captured, put, lock, stored } = kit;

// As in a handler's module: connected before `awsSdk()` is called. One connection makes requests queue for it.
const pool = new pg.Pool({ host: "127.0.0.1", port, user: "test", database: "postgres", max: 1, ssl: false });
await pool.query("CREATE TABLE invoices (id text)");
afterAll(() => pool.end());

const insert = (id) => pool.query("INSERT INTO invoices VALUES ($1)", [id]);
const rows = async (id) => (await uncaptured(() => pool.query("SELECT 1 FROM invoices WHERE id = $1", [id]))).rowCount;

test("a lock taken by a conditional put lets one of four keys insert, on a connection older than capture", async () => {
  const [id, meet] = [newId(), meeting(4)];
  const { run, reasons } = captured(async () => {
    const isTaken = await lock(id).then(() => false, Boolean);
    await meet();
    return isTaken ? { statusCode: 409 } : insert(id).then(() => ok());
  });
  const responses = await Promise.all([run(), run(), run(), run()]);
  expect(responses.map(({ statusCode }) => statusCode).sort()).toEqual([200, 409, 409, 409]);
  expect(await rows(id)).toBe(1);
  expect(reasons()[0]).toMatch(/has used a connection that is not HTTP\/1/);
});

test("each insert comes after its request's write, although the pool sends it in another's context", async () => {
  const meet = meeting(3);
  const { run, reasons } = captured(async () => {
    const id = newId();
    await put({ id });
    await meet();
    await insert(id);
    return ok({ isStored: Boolean(await stored(id)) });
  });
  expect((await Promise.all([run(), run(), run()])).map(bodyOf)).toEqual(Array(3).fill({ isStored: true }));
  expect(reasons()).toEqual(Array(3).fill(expect.stringMatching(/^A connection to 127.0.0.1:\d+ that is not HTTP/)));
});

test("an uncaptured query leaves a write pending", async () => {
  const id = newId();
  const { run, reasons } = captured(async () => {
    await put({ id });
    await uncaptured(() => insert(id));
    return ok({ early: await stored(id) });
  });
  expect(bodyOf(await run())).toEqual({});
  expect({ rows: await rows(id), reasons: reasons() }).toEqual({ rows: 1, reasons: [] });
});

test("an attempt that dies after its insert is held, and the row is not doubled", async () => {
  const [id, died] = [newId(), gate()];
  const { run } = captured(() => insert(id).then(died.pass));
  run({ key: id });
  await died.reached;
  passTime(600_000);
  expect(bodyOf(await run({ key: id }))).toMatchObject({ code: "outcome_unknown" });
  expect(await rows(id)).toBe(1);
});

const watched = (handler) => captured(handler, { capture: undefined });

test("with no options, an insert and then a throw is not repeated", async () => {
  const id = newId();
  const { run } = watched(() => insert(id).then(() => Promise.reject(new Error("down"))));
  await expect(run({ key: id })).rejects.toThrow("down");
  expect(bodyOf(await run({ key: id }))).toMatchObject({ code: "request_failed" });
  expect(await rows(id)).toBe(1);
});

test("with no options, an insert that queues behind an uncaptured query still counts", async () => {
  const id = newId();
  const { run } = watched(async () => {
    await Promise.all([uncaptured(() => pool.query("SELECT pg_sleep(0.05)")), insert(id)]);
    return { statusCode: 502 };
  });
  for (const _try of [1, 2]) expect(await run({ key: id })).toMatchObject({ statusCode: 502 });
  expect(await rows(id)).toBe(1);
});

test("with no options, requests that share the connection and then fail each insert once", async () => {
  const [ids, meet] = [[newId(), newId(), newId()], meeting(3)];
  const { run } = watched(async (_event, { idempotency: once }) => {
    await meet();
    await insert(once.key);
    return { statusCode: 502 };
  });
  for (const _try of [1, 2]) await Promise.all(ids.map((key) => run({ key })));
  expect(await Promise.all(ids.map(rows))).toEqual([1, 1, 1]);
});

test("with no options, a query inside a step changes nothing, so a failure after it is retried", async () => {
  const id = newId();
  const { run } = watched(async (_event, { idempotency: once }) => {
    await once.step("invoice", { run: async () => (await insert(id)).rowCount, recover: () => "unknown" });
    return once.attempt > 1 ? ok() : { statusCode: 502 };
  });
  await run({ key: id });
  expect(await run({ key: id })).toMatchObject({ statusCode: 200 });
  expect(await rows(id)).toBe(1);
});

test("with no options, a process that is killed after its insert leaves one row", async () => {
  const id = newId();
  const job = { way: "the wrapper", call: "pg", key: id, postgres: { port } };
  expect(await runInChild(kit, { ...job, dies: true })).toEqual({ signal: "SIGKILL" });
  expect(await runInChild(kit, job)).toMatchObject({ code: "outcome_unknown" });
  expect(await rows(id)).toBe(1);
});
