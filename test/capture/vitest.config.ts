import checks from "../package/vitest.config.ts";

export default {
  ...checks,
  test: { ...checks.test, include: ["test/capture/postgres.check.ts"], globalSetup: ["test/support/global-setup.ts"] },
};
