import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, test } from "vitest";
import { filesIn } from "../support/files.ts";
import { deadLinks, documentedExports, lacksDocs } from "../support/manual.ts";

const { name, exports } = JSON.parse(readFileSync("package.json", "utf8"));
const installed = join(inject("project"), "node_modules", name);
const files = readdirSync(installed, { recursive: true }).filter((file) => !file.startsWith("node_modules"));

test("the package holds the manual and the source", () => {
  const written = ["README.md", "CHANGELOG.md", ...filesIn("docs", ".md"), ...filesIn("lib", ".ts")];
  expect(written.filter((file) => !files.includes(file))).toEqual([]);
});

test("no link in it is dead", () => {
  expect(deadLinks(installed, files)).toEqual([]);
});

test("an editor shows an example for every export, as ESM and as CommonJS", () => {
  const built = Object.values(exports).flatMap((entry) => (entry.default ? [entry.default, entry.require] : []));
  const exported = documentedExports(built.map((file) => join(installed, file.replace(/js$/, "d.ts"))));
  expect(new Set(exported.map(({ file }) => file)).size).toBe(built.length);
  expect(exported.filter(lacksDocs).map(({ name }) => name)).toEqual([]);
});
