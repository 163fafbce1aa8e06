import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { setUpKit } from "../support/kit.ts";

const { local, ordersTable } = await setUpKit();

test.each([
  ["1", "9007199254740993", "9007199254740993n", 3_000_001],
  ["{}", "-0", "-0", 2_000_001],
])("6 MB of %s comes back whole for a second run, in a 256 MB heap", async (item, lastSent, last, length) => {
  const args = [
    "--max-old-space-size=256",
    "--import",
    "tsx",
    `${import.meta.dirname}/large-event.ts`,
    item,
    lastSent,
    ordersTable,
  ];
  const { stdout } = await promisify(execFile)(process.execPath, args, { env: { ...process.env, ...local.env } });
  const asSent = { length, first: item, last };
  expect(JSON.parse(stdout)).toEqual({ statusCode: 200, seen: [asSent, asSent] });
});
