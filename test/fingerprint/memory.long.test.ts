import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";

// The fingerprints are those that release 0.1 gives in a larger heap.
test.concurrent.each([
  { item: "1e999", option: "", fingerprint: "b4zZiYpOujyR0Boa81VceAXKBHD-ExDQptkZSGQIFn0" },
  { item: "1e999", option: "fingerprint", fingerprint: "O5WiEqbzjqFF2fHMO6eH8WMpnI1gOHqwCvkf5UF_-Zg" },
  { item: "[]", option: "", fingerprint: "qJy0F31nooHRKEcSmhh3XfPe6suFKwOl9NtLKE8Oe3w" },
])("6 MB of $item is fingerprinted in a 128 MB heap $option", async ({ item, option, fingerprint }) => {
  const script = `${import.meta.dirname}/large-body.ts`;
  const flags = ["--max-old-space-size=128", "--import", "tsx"];
  const { stdout } = await promisify(execFile)(process.execPath, [...flags, script, item, option]);
  expect(stdout.trim()).toBe(fingerprint);
});
