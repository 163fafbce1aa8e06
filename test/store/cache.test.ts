import { randomUUID } from "node:crypto";
import { idempotent } from "lambda-idempotency-kit";
import { beforeEach, describe, expect, test } from "vitest";
import { ReplayCache } from "../../lib/store/cache.ts";
import { watchedClient } from "../support/faults.ts";
import { isReplay, passTime, post, setUpKit } from "../support/kit.ts";

const { local, options, createOrder, recordsFor } = await setUpKit();
let key: string;
beforeEach(() => {
  key = randomUUID();
});

describe("cache", () => {
  function cached(cache, handler = createOrder) {
    const { client, calls } = watchedClient(local);
    return { calls, handler: idempotent(handler, { ...options, client, cache }) };
  }

  test("replays and refuses with no call, for its own tenant, until the key expires", async () => {
    const { handler, calls } = cached(true);
    const { body } = await post(handler, { key });
    (await post(handler, { key })).headers.Location = "changed by a hook";
    expect(await post(handler, { key })).toMatchObject({
      body,
      headers: { Location: expect.stringContaining("/orders/") },
    });
    expect((await post(handler, { key, body: {} })).statusCode).toBe(409);
    expect(calls).toHaveLength(2);
    expect(isReplay(await post(handler, { key, user: "other" }))).toBe(false);
    passTime(86_402_000);
    expect(isReplay(await post(handler, { key }))).toBe(false);
  });

  test.each([[{ maxEntries: 2 }], [{ maxBytes: 2500 }]])("%o drops the least recently used", async (limits) => {
    const { handler, calls } = cached(limits, async () => ({ statusCode: 200, body: "x".repeat(1000) }));
    for (const name of "abac") await post(handler, { key: key + name });
    calls.length = 0;
    for (const name of "ac") await post(handler, { key: key + name });
    expect(calls).toEqual([]);
    expect(isReplay(await post(handler, { key: `${key}b` }))).toBe(true);
    expect(calls).toEqual(["PutItem"]);
  });

  test("keeps nothing of an attempt that failed", async () => {
    const { handler } = cached(true, async (_event, { idempotency: once }) => ({
      statusCode: once.attempt === 1 ? 503 : 200,
    }));
    expect((await post(handler, { key })).statusCode).toBe(503);
    expect((await post(handler, { key })).statusCode).toBe(200);
  });
});

test("step results take no room in the cache", async () => {
  const paying = async (_event, { idempotency: once }) => {
    await once.step("charge", { run: () => "x".repeat(90_000), recover: () => "unknown" });
    return { statusCode: 201 };
  };
  const cache = new ReplayCache({});
  await post(idempotent(paying, options), { key });
  const [record] = await recordsFor(key);
  cache.keep(record);
  expect(JSON.stringify(cache.get(record.pk)).length).toBeLessThan(1000);
});
