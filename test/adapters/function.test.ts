import { randomUUID } from "node:crypto";
import { Readable } from "node:stream";
import { PutCommand } from "@aws-sdk/lib-dynamodb";
import { currentRequest, idempotent, idempotentFunction, noTenant } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import { expect, test, vi } from "vitest";
import { gate } from "../support/faults.ts";
import { passTime, post, setUpKit } from "../support/kit.ts";

const kit = await setUpKit();
const MISMATCH = { code: "idempotency_key_reused_with_different_payload" };

function order() {
  const id = randomUUID();
  currentRequest().put({ TableName: kit.ordersTable, Item: { id, key: currentRequest().key } });
  return id;
}

const protect = (fn = order, options = {}) =>
  idempotentFunction(fn, { ...kit.options, operation: "order", key: (key) => key, tenant: noTenant, ...options });

test("a method keeps `this` and every argument, and so do its options", async () => {
  class Till {
    #shop;
    constructor(shop) {
      this.#shop = shop;
    }
    get shop() {
      return this.#shop;
    }
    async sell(sku, key, qty) {
      return { shop: this.#shop, sku, key, qty, id: order() };
    }
  }
  Till.prototype.sell = protect(Till.prototype.sell, {
    key: (_sku, key) => key,
    tenant() {
      return this.shop;
    },
  });
  const key = randomUUID();
  const first = await new Till("north").sell("pen", key, 2);
  expect(first).toMatchObject({ shop: "north", sku: "pen", key, qty: 2 });
  expect(await new Till("north").sell("pen", key, 2)).toEqual(first);
  expect(await new Till("south").sell("pen", key, 2)).toMatchObject({ shop: "south" });
  expect(await kit.ordersFor(key)).toHaveLength(2);
  const { name, length } = Till.prototype.sell;
  expect({ name, length }).toEqual({ name: "sell", length: 3 });
});

test.each([
  ["the last of many", [1, 2, 3], [1, 2, 4]],
  ["one more", [1], [1, 0]],
  ["their order", [1, 2], [2, 1]],
  ["a date", [new Date(1)], [new Date(2)]],
  ["a map", [new Map([["a", 1n]])], [new Map([["a", 2n]])]],
  ["bytes", [Buffer.from("a")], [Buffer.from("b")]],
  ["an HTTP event, even a GET", [httpApiEvent({ method: "GET" })], [httpApiEvent({ method: "GET", path: "/b" })]],
])("every argument is the payload: %s", async (_what, first, other) => {
  const [call, key] = [protect(), randomUUID()];
  expect(await call(key, ...first)).toBe(await call(key, ...first, undefined));
  await expect(call(key, ...other)).rejects.toMatchObject(MISMATCH);
});

class Money {
  #cents;
  constructor(cents) {
    this.#cents = cents;
  }
  get cents() {
    return this.#cents;
  }
}

test.each([
  ["private fields", () => ({ price: new Money(1) })],
  ["a stream", () => Readable.from(["a"])],
  ["an iterator", () => [1].values()],
  ["a client", () => kit.local.client],
])("an argument that cannot be compared is refused with the cure: %s", async (_what, make) => {
  await expect(protect()(randomUUID(), make())).rejects.toThrow(/Argument 2 .* `fingerprint`/);
});

test("`fingerprint` says what counts of such arguments", async () => {
  const [call, key] = [protect(order, { fingerprint: ([, price]) => price.cents }), randomUUID()];
  expect(await call(key, new Money(1), kit.local.client)).toBe(await call(key, new Money(1)));
  await expect(call(key, new Money(2), kit.local.client)).rejects.toMatchObject(MISMATCH);
});

test("a throw commits nothing, and a result of nothing is replayed", async () => {
  const fn = vi.fn(async () => {
    order();
    if (currentRequest().attempt === 1) throw new RangeError("first");
  });
  const [call, key] = [protect(fn), randomUUID()];
  await expect(call(key)).rejects.toThrow(RangeError);
  expect([await call(key), await call(key)]).toEqual([undefined, undefined]);
  expect(fn).toHaveBeenCalledTimes(2);
  expect(await kit.ordersFor(key)).toHaveLength(1);
});

const inRequest = (call, key, context) =>
  post(
    idempotent(() => call(key), kit.options),
    { key: randomUUID() },
    context,
  );

test.each([
  ["Lambda's context among the arguments", 62, (call, key, context) => call(key, context)],
  ["the request round it", 62, inRequest],
  ["the default", 300, (call, key) => call(key)],
])("the lease comes from %s", async (_what, seconds, invoke) => {
  const [door, key] = [gate(), randomUUID()];
  const call = protect(async () => (currentRequest().attempt === 1 ? door.pass() : "second"));
  const send = () => invoke(call, key, lambdaContext({ timeoutMs: 60_000 }));
  const first = send().catch(() => {});
  await door.reached;
  passTime((seconds - 30) * 1000);
  await expect(send()).rejects.toMatchObject({ code: "request_in_progress" });
  passTime(31_000);
  expect(await send()).toBe("second");
  door.open();
  await first;
});

test("inside a request it has its own key and commit, which outlast that request's failure", async () => {
  const [call, key] = [protect(), randomUUID()];
  const handler = idempotent(async (_event, { idempotency: once }) => {
    const inner = await call(key);
    const outer = order();
    return { statusCode: once.attempt === 1 ? 500 : 201, inner, outer };
  }, kit.options);
  const [failed, retried] = [await post(handler, { key }), await post(handler, { key })];
  expect(retried.inner).toBe(failed.inner);
  expect((await kit.ordersFor(key)).map(({ id }) => id).sort()).toEqual([retried.inner, retried.outer].sort());
  expect(await call(key)).toBe(failed.inner);
});

test.each([
  ["with", { capture: awsSdk() }],
  ["without", {}],
])("inside a captured request that fails, its own writes are kept, %s capture of its own", async (_how, options) => {
  const key = randomUUID();
  const save = () =>
    kit.local.client.send(new PutCommand({ TableName: kit.ordersTable, Item: { id: randomUUID(), key } }));
  const call = protect(async () => void (await save()), options);
  const handler = idempotent(
    async (_event, { idempotency: once }) => {
      await call(key);
      return { statusCode: once.attempt === 1 ? 500 : 201 };
    },
    { ...kit.options, capture: awsSdk() },
  );
  for (const statusCode of [500, 201]) {
    expect(await post(handler, { key })).toMatchObject({ statusCode });
    expect(await kit.ordersFor(key)).toHaveLength(1);
  }
});

test("a rerun under capture gets the arguments as they were given", async () => {
  const key = randomUUID();
  const fn = vi.fn(async (_key, items) => {
    const write = { TableName: kit.ordersTable, Item: { id: key }, ConditionExpression: "attribute_exists(id)" };
    if (fn.mock.calls.length === 1) currentRequest().put(write, { onConditionFailed: "rerun" });
    return items.shift();
  });
  expect(await protect(fn, { capture: awsSdk() })(key, ["first", "second"])).toBe("first");
  expect(fn).toHaveBeenCalledTimes(2);
});

test("what it cannot do without, or with, is refused", async () => {
  expect(() => protect(order, { operation: undefined })).toThrow(/`operation`/);
  expect(() => protect(order, { key: undefined })).toThrow(/`key`/);
  expect(() => protect(order, { key: "id" })).toThrow(/`key`/);
  expect(() => protect(order, { resumable: true })).toThrow(/`resumable`/);
  await expect(protect()(undefined)).rejects.toMatchObject({ code: "missing_idempotency_key" });
});
