import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { report } from "../../../infra/demo/report.ts";

test("the demo shows each situation doubling something without the kit, and nothing with it", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["--import", "tsx", "infra/demo/main.ts"], {
    timeout: 280_000,
  });
  const rows = stdout.split("\n").filter((line) => /\d orders?,/.test(line));
  expect(rows.map((row) => row.split(/ {2,}/))).toEqual([
    ["Retry", "2 orders, 1 charge (!)", "1 order, 1 charge"],
    ["Race", "5 orders, 5 charges (!)", "1 order, 1 charge"],
    ["Crash", "1 order, 2 charges (!)", "1 order, 1 charge"],
    ["Dropped provider reply", "1 order, 2 charges (!)", "1 order, 1 charge"],
  ]);
  expect(stdout).toMatch(/Faults that double it +[1-9]\d* of 12 \(!\) +0 of 12 +0 of 8\n/);
  expect(stdout).toMatch(/Keys held or failed +0 of 12 +[1-9]\d* of 12 +0 of 8\n/);
}, 300_000);

test.each([
  { orders: 2, charges: 1 },
  { orders: 1, charges: 2 },
  { orders: 1, charges: 0 },
])("the demo fails if the shop makes %o", (shop) => {
  const once = { orders: 1, charges: 1 };
  const rows = [
    { name: "Retry", unprotected: once, shop: once },
    { name: "Crash", unprotected: once, shop },
  ];
  expect(report(rows)).toEqual({ text: expect.stringContaining("The shop FAILED: Crash."), exitCode: 1 });
});
