import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { afterAll, expect, test, vi } from "vitest";
import { filesIn } from "../support/files.ts";
import { isReplay, post, scan, setUpKit } from "../support/kit.ts";

const PAGES = ["README.md", ...filesIn("docs", ".md")];
// Inside the checkout, so that the examples find its packages.
const FOLDER = resolve(".examples");
afterAll(() => rmSync(FOLDER, { recursive: true, force: true }));

mkdirSync(FOLDER, { recursive: true });
for (const page of PAGES) {
  for (const [at, [, code]] of [...readFileSync(page, "utf8").matchAll(/^```ts\n(.*?)^```/gms)].entries()) {
    writeFileSync(join(FOLDER, `${page.replace(/\W/g, "-")}-${at + 1}.ts`), `${code}\nexport {};\n`);
  }
}

test("every example compiles", () => {
  writeFileSync(join(FOLDER, "tsconfig.json"), JSON.stringify({ extends: "../tsconfig.json", include: ["*.ts"] }));
  const { status, stdout } = spawnSync(`npx tsc -p "${FOLDER}"`, { shell: true, encoding: "utf8" });
  expect({ status, stdout }).toEqual({ status: 0, stdout: "" });
});

test("the README's handler makes one order and replays it", async () => {
  const { local, ordersTable } = await setUpKit();
  for (const [name, value] of Object.entries({ ...local.env, ORDERS_TABLE: ordersTable })) vi.stubEnv(name, value);
  const { handler } = await import(join(FOLDER, "README-md-2.ts"));
  const send = () => post(handler, { key: "readme", body: { sku: "SKU-001", qty: 2 } });
  expect((await send()).statusCode).toBe(201);
  expect(isReplay(await send())).toBe(true);
  expect(await scan(local, ordersTable)).toMatchObject([{ sku: "SKU-001" }]);
});

test.each(PAGES)("every link of %s leads to a file, and to a heading of it", (page) => {
  const anchorsOf = (file) =>
    [...readFileSync(file, "utf8").matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const prose = readFileSync(page, "utf8").replace(/^```.*?^```/gms, "");
  const broken = [...prose.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].filter(([, path, anchor]) => {
    const file = path ? join(page, "..", path) : page;
    return !existsSync(file) || (anchor && !anchorsOf(file).includes(anchor));
  });
  expect(broken.map(([link]) => link)).toEqual([]);
});
