import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const lib = fileURLToPath(new URL("lib", import.meta.url));
/** These start no Java. */
const PURE = "test/**/*.pure.test.ts";
/** These take many seconds for each test: simulations, whole processes, full heaps. */
const LONG = "test/**/*.long.test.ts";
const globalSetup = "test/support/global-setup.ts";

export default defineConfig({
  resolve: {
    alias: [
      { find: /^lambda-idempotency-kit$/, replacement: `${lib}/index.ts` },
      { find: /^lambda-idempotency-kit\/(.+)$/, replacement: `${lib}/$1/index.ts` },
    ],
  },
  test: {
    // Tests mostly wait for DynamoDB Local, so no core is kept free.
    maxWorkers: availableParallelism(),
    projects: [
      { extends: true, test: { name: "pure", include: [PURE] } },
      { extends: true, test: { name: "emulator", include: ["test/**/*.test.ts"], exclude: [PURE, LONG], globalSetup } },
      { extends: true, test: { name: "long", include: [LONG], globalSetup } },
    ],
    testTimeout: 120_000,
    hookTimeout: 120_000,
    env: {
      CDK_DISABLE_CLI_TELEMETRY: "true",
      POWERTOOLS_LOG_LEVEL: "SILENT",
      POWERTOOLS_METRICS_DISABLED: "true",
      AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: "true",
    },
  },
});
