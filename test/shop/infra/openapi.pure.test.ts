import { execFile } from "node:child_process";
import { mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { PAYMENT_PROBLEMS } from "../../../functions/payments/schemas.ts";
import { openApiDocument } from "../../../infra/openapi/document.ts";
import { OPERATIONS } from "../../../infra/openapi/operations.ts";
import { shopFunctions } from "../../../infra/shop/index.ts";
import { IdempotencyError } from "../../../lib/base/errors.ts";
import { refusalResponse } from "../../../lib/sources/http/response.ts";
import { problemsOf } from "../../support/openapi.ts";

const document = openApiDocument();
const operations = Object.values(document.paths).flatMap(Object.values);

async function lint(candidate) {
  const cwd = await mkdtemp(join(tmpdir(), "openapi-"));
  onTestFinished(() => rm(cwd, { recursive: true }));
  await writeFile(join(cwd, "openapi.json"), JSON.stringify(candidate));
  const env = { ...process.env, REDOCLY_TELEMETRY: "off", REDOCLY_SUPPRESS_UPDATE_NOTICE: "true", CI: "true" };
  const command = ["lint", "openapi.json", "--extends=recommended-strict", "--format=json"];
  const { stdout } = await promisify(execFile)(resolve("node_modules/.bin/redocly"), command, { cwd, env }).catch(
    (error) => error,
  );
  return JSON.parse(stdout).problems.map(
    ({ ruleId, location, message }) => `${ruleId} ${location[0].pointer} ${message}`,
  );
}

test("the document passes Redocly's strict rules", async () => {
  expect(await lint(document)).toEqual([]);
});

test("the linter finds a broken document", async () => {
  expect(await lint({ ...document, components: {} })).toContainEqual(expect.stringContaining("no-unresolved-refs"));
});

test("every route is described, and nothing else is", () => {
  const names = shopFunctions.filter(({ route }) => route).map(({ name }) => name);
  expect(Object.keys(OPERATIONS).sort()).toEqual(names.sort());
  expect(operations.map(({ operationId }) => operationId).sort()).toEqual(names);
});

test("a route without a description is an error that names it", () => {
  const added = { name: "CancelOrder", route: { method: "POST", path: "/orders/{id}/cancel" } };
  expect(() => openApiDocument([...shopFunctions, added])).toThrow("Describe POST /orders/{id}/cancel as CancelOrder");
});

test("every route that changes something asks for the key, and lists each refusal of the kit under its real status", async () => {
  const [, union] = /type RefusalCode =([^;]+);/.exec(await readFile("lib/base/errors.ts", "utf8"));
  // Only a resumable route gives these. The payments list the first, and answer an abandoned payment with their own 402.
  const ofResumable = ["request_too_large", "request_abandoned"];
  const refusals = [...union.matchAll(/"(\w+)"/g)]
    .filter(([, code]) => !ofResumable.includes(code))
    .map(([, code]) => `${refusalResponse(new IdempotencyError(code, ""), {}).statusCode} ${code}`);
  expect(refusals).toContain("409 request_in_progress");

  for (const { route } of shopFunctions.filter(({ route }) => route?.method === "POST" && !route.isOpen)) {
    const operation = document.paths[route.path].post;
    expect(operation.parameters).toContainEqual({ $ref: "#/components/parameters/IdempotencyKey" });
    expect(problemsOf(operation)).toEqual(expect.arrayContaining(refusals));
  }
});

test("every problem that the shop's functions can answer is on some route", async () => {
  const problems = Object.entries(PAYMENT_PROBLEMS).map(([code, { status }]) => `${status} ${code}`);
  for (const file of await readdir("functions", { recursive: true })) {
    const source = file.endsWith(".ts") ? await readFile(join("functions", file), "utf8") : "";
    for (const [, status, code] of source.matchAll(/problem\(\s*(\d+),\s*"(\w+)"/g)) problems.push(`${status} ${code}`);
  }
  expect(problems).toContain("404 order_not_found");
  expect(operations.flatMap(problemsOf)).toEqual(expect.arrayContaining(problems));
});
