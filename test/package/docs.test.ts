import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { crashAtEveryStep, httpApiEvent } from "lambda-idempotency-kit/testing";
import { afterAll, expect, test, vi } from "vitest";
import { bodyOf, scan, setUpKit } from "../support/kit.ts";
import { codeBlocks } from "../support/manual.ts";

// Inside the checkout, so that the example finds its packages.
const FOLDER = resolve(".examples/run");
afterAll(() => rmSync(FOLDER, { recursive: true, force: true }));

// It calls `awsSdk()`, so this file needs a process of its own.
test("the README's handler makes one order, wherever it crashes", async () => {
  const { local, ordersTable } = await setUpKit();
  for (const [name, value] of Object.entries({ ...local.env, ORDERS_TABLE: ordersTable })) vi.stubEnv(name, value);
  const [example] = codeBlocks(readFileSync("README.md", "utf8"), "ts");
  mkdirSync(FOLDER, { recursive: true });
  writeFileSync(join(FOLDER, "readme.ts"), example);
  const { handler } = await import(join(FOLDER, "readme.ts"));

  const report = await crashAtEveryStep({
    handler,
    event: (key) => httpApiEvent({ path: "/orders", key, body: { sku: key } }),
    async check({ key, response }) {
      expect((await scan(local, ordersTable)).filter(({ sku }) => sku === key)).toEqual([bodyOf(response)]);
    },
  });
  expect(report.atomic).toBe(true);
});
