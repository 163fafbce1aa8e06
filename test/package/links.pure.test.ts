import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { extname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { filesIn } from "../support/files.ts";
import { deadLinks } from "../support/manual.ts";

test("every link in the README and the docs leads to something that the package holds", () => {
  const { files } = JSON.parse(readFileSync("package.json", "utf8"));
  const written = files.filter((name) => name !== "dist").flatMap((name) => (extname(name) ? name : filesIn(name, "")));
  expect(deadLinks(".", ["README.md", "LICENSE", "package.json", ...written])).toEqual([]);
});

test("a link is dead when its file is not packed, or its heading is missing", () => {
  const root = mkdtempSync(join(tmpdir(), "links-"));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const live = ["#the-key-option", "page.md#the-key-option-1", "lib/", "lib/index.ts", "https://example.com"];
  const dead = ["unpacked.md", "#a-comment", "page.md#missing", "../page.md", "/page.md", "li"];
  const headings = "# The `key` option\n# The `key` option\n```sh\n# a comment\n```\n";
  const links = [...live, ...dead].map((link) => `[text](${link})\n`).join("");
  writeFileSync(join(root, "page.md"), `${headings}${links}[name]: gone.md\n`);
  writeFileSync(join(root, "unpacked.md"), "");
  expect(deadLinks(root, ["page.md", "lib/index.ts"])).toEqual([...dead, "gone.md"].map((link) => `page.md: ${link}`));
});
