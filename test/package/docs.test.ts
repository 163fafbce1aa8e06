import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { afterAll, expect, test, vi } from "vitest";
import { isReplay, post, scan, setUpKit } from "../support/kit.ts";
import { codeBlocks } from "../support/manual.ts";

// Inside the checkout, so that the examples find its packages.
const FOLDER = resolve(".examples/run");
afterAll(() => rmSync(FOLDER, { recursive: true, force: true }));

mkdirSync(FOLDER, { recursive: true });
for (const [at, code] of codeBlocks(readFileSync("README.md", "utf8"), "ts").entries()) {
  writeFileSync(join(FOLDER, `README-md-${at + 1}.ts`), code);
}

test("the README's handler makes one order and replays it", async () => {
  const { local, ordersTable } = await setUpKit();
  for (const [name, value] of Object.entries({ ...local.env, ORDERS_TABLE: ordersTable })) vi.stubEnv(name, value);
  const { handler } = await import(join(FOLDER, "README-md-2.ts"));
  const send = () => post(handler, { key: "readme", body: { sku: "SKU-001", qty: 2 } });
  expect((await send()).statusCode).toBe(201);
  expect(isReplay(await send())).toBe(true);
  expect(await scan(local, ordersTable)).toMatchObject([{ sku: "SKU-001" }]);
});
