// Run by scripts/postgres-check.sh, which starts the server.
import { randomUUID as newId } from "node:crypto";
import { uncaptured } from "lambda-idempotency-kit/capture";
import pg from "pg";
import { afterAll, expect, test } from "vitest";
import { gate } from "../support/faults.ts";
import { bodyOf, passTime } from "../support/kit.ts";
import { meeting, ok, setUpCapture } from "./bed.ts";

const port = Number(process.env.POSTGRES_PORT);
if (!port) throw new Error("Run `npm run check:postgres`, which starts Postgres.");
const { captured, put, lock, stored } = await setUpCapture();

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
