import { execSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { shopFunctions } from "../../infra/shop/index.ts";

const { name: PACKAGE, exports } = JSON.parse(readFileSync("package.json", "utf8"));

/** Where each name of a declaration file leads: to its text, or to another of the kit's files. */
function namesIn(file) {
  const names = new Map();
  for (const statement of readFileSync(file, "utf8")
    .trim()
    .split(/\n(?=[a-z])/)) {
    const [, listed, from] = /^(?:import|export)(?: type)? \{(.*)\} from "(\..*)\.[jt]s"/.exec(statement) ?? [];
    for (const name of listed?.match(/\w+(?=,| $)/g) ?? [])
      names.set(name, { file: join(file, "..", `${from}.d.ts`), isExported: statement.startsWith("export") });
    const [, declared] =
      /^(?:export )?(?:declare )?(?:interface|type|class|function|const) (\w+)/.exec(statement) ?? [];
    if (declared)
      names.set(declared, {
        text: statement.replace(/^(export )?(declare )?/, ""),
        isExported: statement.startsWith("export"),
      });
  }
  return names;
}

/** Adds a name's declaration, and those of the kit's types that it mentions. */
function collect(file, name, declarations) {
  const found = namesIn(file).get(name);
  if (found?.file) return collect(found.file, name, declarations);
  if (!found || declarations.has(found.text)) return;
  declarations.add(found.text);
  for (const word of new Set(found.text.match(/\b[A-Z]\w+/g))) collect(file, word, declarations);
}

// After a change that you meant: npx vitest run test/package/public-api.pure.test.ts --update
test("the public API is the one in public-api.txt", async () => {
  const folder = mkdtempSync(join(tmpdir(), "declarations-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  execSync(`npx tsc -p tsconfig.build.json --noCheck --removeComments --outDir "${folder}"`);

  const declarations = new Set();
  const entries = Object.entries(exports).flatMap(([subpath, { default: built }]) => {
    if (!built) return [];
    const file = built.replace("./dist", folder).replace(/js$/, "d.ts");
    const names = [...namesIn(file)]
      .filter(([, { isExported }]) => isExported)
      .map(([name]) => name)
      .sort();
    for (const name of names) collect(file, name, declarations);
    return [`${PACKAGE}${subpath.slice(1)}\n${names.map((name) => `  ${name}\n`).join("")}`];
  });
  const routes = shopFunctions.flatMap(({ route }) => (route ? [`  ${route.method} ${route.path}\n`] : []));
  const text = [...entries, `the shop\n${routes.join("")}`, ...[...declarations].sort()].join("\n");
  await expect(`${text}\n`).toMatchFileSnapshot("../../public-api.txt");
});
