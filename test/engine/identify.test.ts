import { randomUUID } from "node:crypto";
import { idempotent } from "lambda-idempotency-kit";
import { beforeEach, describe, expect, test } from "vitest";
import { z } from "zod";
import { watchedClient } from "../support/faults.ts";
import { bodyOf, isReplay, post, setUpKit } from "../support/kit.ts";

const { local, options, createOrder, ordersFor } = await setUpKit();
const wrap = (more = {}, handler = createOrder) => idempotent(handler, { ...options, ...more });
let key: string;
beforeEach(() => {
  key = randomUUID();
});

describe("scope", () => {
  test("tenant a:b with key c is not tenant a with key b:c", async () => {
    await post(wrap({ tenant: () => "a:b" }), { key: "c" });
    expect(isReplay(await post(wrap({ tenant: () => "a" }), { key: "b:c" }))).toBe(false);
  });

  test.each([["/orders/{id}/capture"], ["/{proxy+}"]])(
    "one key on two orders of %s is two operations",
    async (route) => {
      for (const id of [1, 2, 1]) await post(wrap(), { key, route, path: `/orders/${id}/capture` });
      expect(await ordersFor(key)).toHaveLength(2);
    },
  );

  test("handlers share keys only when they share an operation", async () => {
    for (const path of ["/v1", "/v2"]) await post(wrap(), { key, path });
    for (const path of ["/v3", "/v4"]) await post(wrap({ operation: "shared" }), { key, path });
    expect(await ordersFor(key)).toHaveLength(3);
  });

  test.each([
    ["no header", {}],
    ["a key function that returns undefined", { key: () => undefined }],
    ["a key function that returns nothing but spaces", { key: () => " " }],
    ['a key function that returns ""', { key: () => "" }],
  ])("%s is 400 for every user", async (_name, more) => {
    for (const user of ["alice", "bob"])
      expect(bodyOf(await post(wrap(more), { user }))).toMatchObject({ status: 400, code: "missing_idempotency_key" });
  });

  test("required: false runs every keyless request, and still replays a keyed one", async () => {
    const handler = wrap({ required: false });
    expect((await post(handler, {})).body).not.toBe((await post(handler, {})).body);
    expect((await post(handler, { key })).body).toBe((await post(handler, { key })).body);
  });

  test.each([
    ["no authorizer", {}],
    ["an empty tenant", { tenant: () => "" }],
    ["a tenant that is a promise", { tenant: async () => "a" }],
  ])("%s is an error that names the fix", async (_name, more) => {
    await expect(post(wrap(more), { key, user: null })).rejects.toMatchObject({
      code: "missing_tenant",
      message: expect.stringContaining("`tenant`"),
    });
  });
});

describe("schemas", () => {
  const schema = z.object({ a: z.number() });

  test("a 422 reserves nothing, so the corrected body takes the key", async () => {
    const { client, calls } = watchedClient(local);
    expect(bodyOf(await post(wrap({ client, schema }), { key, body: { a: "x" } }))).toMatchObject({
      status: 422,
      code: "invalid_payload",
      errors: [{ path: "a" }],
    });
    expect(calls).toEqual(["GetItem"]);
    expect((await post(wrap({ schema }), { key })).statusCode).toBe(201);
  });

  test.each([
    ["a generated default", schema.extend({ id: z.string().default(randomUUID) })],
    ["a tightened schema", schema.extend({ b: z.string() })],
  ])("an identical retry replays despite %s", async (_name, later) => {
    await post(wrap({ schema: schema.extend({ id: z.string().default(randomUUID) }) }), { key });
    expect(isReplay(await post(wrap({ schema: later }), { key }))).toBe(true);
  });

  test("any Standard Schema serves, an asynchronous one too", async () => {
    const doubled = { "~standard": { version: 1, vendor: "test", validate: async ({ a }) => ({ value: a * 2 }) } };
    expect(
      await post(
        wrap({ schema: doubled }, async (_event, context) => context.idempotency.input),
        { key },
      ),
    ).toBe(2);
  });
});
