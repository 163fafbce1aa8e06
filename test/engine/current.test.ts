import { setTimeout as sleep } from "node:timers/promises";
import middy from "@middy/core";
import { currentRequest, idempotency, idempotent } from "lambda-idempotency-kit";
import { afterEach, describe, expect, test, vi } from "vitest";
import { watchedClient } from "../support/faults.ts";
import { post } from "../support/kit.ts";
import { setUpWatchedKit } from "../support/watching.ts";

const { local, options, wrap, now, createOrder, ordersFor, recordsFor } = await setUpWatchedKit();

describe("currentRequest", () => {
  test("is each request's own, at any depth", async () => {
    const deep = () => sleep(5).then(currentRequest);
    const handler = wrap(async (_event, context) =>
      (await deep()) === context.idempotency ? currentRequest().key : "",
    );
    const keys = [`${now.key}a`, `${now.key}b`];
    expect(await Promise.all(keys.map((key) => post(handler, { key })))).toEqual(keys);
  });

  test("throws outside a request, and works under the middleware", async () => {
    expect(currentRequest).toThrow("outside a protected request");
    const handler = middy()
      .use(idempotency(options))
      .handler(async () => currentRequest().key);
    expect(await post(handler, { key: now.key })).toBe(now.key);
    expect(currentRequest).toThrow("outside a protected request");
  });
});

describe("IDEMPOTENCY_DISABLED", () => {
  afterEach(() => vi.unstubAllEnvs());

  test("runs a handler with no table, key, tenant or call", async () => {
    vi.stubEnv("IDEMPOTENCY_DISABLED", "true");
    const { client, calls } = watchedClient(local);
    const run = vi.fn(() => "charged");
    const work = async (_event, { idempotency: once }) => {
      once.emit("charged", {});
      return once.step("charge", { run, recover: () => "unknown" });
    };
    const handler = idempotent(work, { client, observe: options.observe });
    for (const key of [undefined, "a", "a"]) expect(await post(handler, { key, user: null })).toBe("charged");
    expect(run).toHaveBeenCalledTimes(3);
    expect(calls).toEqual([]);
  });

  test("still makes the staged writes", async () => {
    vi.stubEnv("IDEMPOTENCY_DISABLED", "true");
    await post(wrap(createOrder, { table: undefined }), { key: now.key });
    expect(await ordersFor(now.key)).toHaveLength(1);
    expect(await recordsFor(now.key)).toEqual([]);
  });
});
