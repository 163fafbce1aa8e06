import { randomBytes, randomUUID } from "node:crypto";
import { GetCommand, PutCommand, UpdateCommand } from "@aws-sdk/lib-dynamodb";
import { currentRequest } from "lambda-idempotency-kit";
import { awsSdk, uncaptured } from "lambda-idempotency-kit/capture";
import { crashAtEveryStep, httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { ADAPTERS, ROUTE, seenByClient } from "../support/adapters.ts";
import { errorReply, faultyClient, gate } from "../support/faults.ts";
import { passTime, setUpKit } from "../support/kit.ts";

const kit = await setUpKit();
const TableName = kit.ordersTable;

function order(once, given = {}, options = {}) {
  // As a handler it is given the body's text.
  const write = typeof given === "string" ? {} : given;
  const id = randomUUID();
  once.put({ TableName, Item: { id, key: once.key }, ...write }, options);
  return { status: 201, headers: { Location: `/orders/${id}`, "Content-Type": "text/plain" }, body: id };
}

const eventFor = (request) => httpApiEvent({ path: "/orders/1/pay", route: ROUTE, body: { a: 1, b: 2 }, ...request });

describe.each(Object.entries(ADAPTERS))("under %s", (name, lambdaOf) => {
  function protect(work = order, options = {}) {
    const key = randomUUID();
    const runs = vi.fn(work);
    const handler = lambdaOf(runs, { ...kit.options, ...options });
    const send = async (request = {}, context = lambdaContext()) =>
      seenByClient(await handler(eventFor({ key, ...request }), context));
    return { key, runs, handler, send, orders: () => kit.ordersFor(key) };
  }

  test("a retry, however it is spelt, gets the first response and makes nothing", async () => {
    const { key, send, runs, orders } = protect();
    const first = await send();
    const retry = await send({ key: `"${key}"`, body: '{ "b": 2.0,\n"a": 1 }' });
    expect(first).toMatchObject({ status: 201, isReplay: false });
    expect(retry).toMatchObject({ status: 201, text: first.text, isReplay: true });
    expect(retry.headers).toMatchObject({
      location: `/orders/${first.text}`,
      "content-type": first.headers["content-type"],
    });
    expect(runs).toHaveBeenCalledExactlyOnceWith(expect.objectContaining({ input: { a: 1, b: 2 } }), '{"a":1,"b":2}');
    expect(await orders()).toMatchObject([{ id: first.text }]);
  });

  test("another body or query under the same key is refused", async () => {
    const { send } = protect(order, { mismatchStatus: 422 });
    await send();
    const refusal = { status: 422, code: "idempotency_key_reused_with_different_payload" };
    expect(await send({ body: { a: 2, b: 2 } })).toMatchObject(refusal);
    expect(await send({ path: "/orders/1/pay?all=true" })).toMatchObject(refusal);
  });

  test("a key belongs to one caller, one method and one resource", async () => {
    const { send, orders } = protect();
    for (const request of [{}, { user: "another" }, { method: "PUT" }, { path: "/orders/2/pay" }])
      expect(await send(request)).toMatchObject({ status: 201, isReplay: false });
    expect(await orders()).toHaveLength(4);
  });

  test("a request that cannot be keyed is refused before the handler", async () => {
    const { send, runs } = protect(order, { schema: z.object({ a: z.number() }) });
    expect(await send({ key: undefined })).toMatchObject({ status: 400, code: "missing_idempotency_key" });
    expect(await send({ key: "k".repeat(256) })).toMatchObject({ status: 400, code: "invalid_idempotency_key" });
    expect(await send({ body: "{" })).toMatchObject({ status: 400, code: "invalid_json" });
    expect(await send({ body: { a: "1" } })).toMatchObject({ status: 422, code: "invalid_payload" });
    expect(await send({ user: null })).toMatchObject({ status: 500, text: "missing_tenant" });
    expect(runs).not.toHaveBeenCalled();
  });

  test("a GET passes through", async () => {
    const { send, key } = protect(() => ({ status: 200, body: randomUUID() }));
    const get = { method: "GET", body: undefined };
    expect((await send(get)).text).not.toBe((await send(get)).text);
    expect(await kit.recordsFor(key)).toEqual([]);
  });

  test("a duplicate is refused while the first request runs, until Lambda's deadline has passed", async () => {
    const door = gate();
    const { send, orders } = protect(async (once) => {
      if (once.attempt === 1) await door.pass();
      return order(once);
    });
    const first = send({}, lambdaContext({ timeoutMs: 60_000 }));
    await door.reached;
    expect(await send()).toMatchObject({ status: 409, code: "request_in_progress" });
    passTime(63_000);
    const second = await send();
    expect(second).toMatchObject({ status: 201, isReplay: false });
    door.open();
    await first;
    expect(await orders()).toMatchObject([{ id: second.text }]);
  });

  test.each([
    ["a throw", 500, () => Promise.reject(new Error("failed"))],
    ["a throw that the app answers with a 400", 400, () => Promise.reject(Object.assign(new Error(), { status: 400 }))],
    ["a 503", 503, () => ({ status: 503 })],
    ["a 403", 403, () => ({ status: 403 })],
  ])("after %s nothing is committed, and a retry runs at once", async (_what, status, fail) => {
    const { send, orders } = protect((once) => {
      const response = order(once);
      return once.attempt === 1 ? fail() : response;
    });
    expect(await send()).toMatchObject({ status });
    expect(await orders()).toEqual([]);
    expect(await send()).toMatchObject({ status: 201, isReplay: false });
  });

  test.each([
    ["a 402", { status: 402, body: "\ufeffdéclinée ☃" }],
    ["a 204", { status: 204 }],
    ["a redirect", { status: 303, headers: { location: "/thanks" } }],
    ["cookies", { status: 200, cookies: ["a=1; Expires=Wed, 21 Oct 2037 07:28:00 GMT", "b=2"] }],
    ["bytes", { status: 200, headers: { "content-type": "application/octet-stream" }, body: randomBytes(300_000) }],
  ])("%s: the replay is the same, but for cookies", async (_what, response) => {
    const { send } = protect(() => response);
    const { status, headers = {}, cookies = [], body = "" } = response;
    for (const isReplay of [false, true]) {
      const { bytes, ...seen } = await send();
      expect(seen).toMatchObject({ status, headers, cookies: isReplay ? [] : cookies, isReplay });
      expect(bytes.equals(Buffer.from(body))).toBe(true);
    }
  });

  test("replays and refusals carry the CORS headers of their own request", async () => {
    const { send } = protect();
    for (const [origin, request] of Object.entries({ first: {}, replay: {}, refusal: { body: {} } })) {
      const { headers } = await send({ ...request, headers: { origin: `https://${origin}.example` } });
      expect(headers["access-control-allow-origin"]).toBe(`https://${origin}.example`);
    }
  });

  test("a response whose commit fails is never sent, nor any part of it", async () => {
    const { client } = faultyClient(kit.local, "TransactWriteItems", () => errorReply(400, "AccessDeniedException"));
    const condition = { ConditionExpression: "attribute_exists(id)" };
    const denied = await protect((once) => ({ ...order(once), cookies: ["paid=1"] }), { client }).send();
    const conflict = await protect((once) => ({ ...order(once, condition), cookies: ["paid=1"] })).send();
    expect(denied).toMatchObject({ status: 500, text: "store_rejected", cookies: [] });
    expect(conflict).toMatchObject({ status: 409, code: "business_conflict", cookies: [] });
    expect({ ...denied.headers, ...conflict.headers }).not.toHaveProperty("location");
  });

  test("`onConditionFailed` is answered and replayed", async () => {
    const onConditionFailed = { statusCode: 409, body: "sold out" };
    const { send } = protect((once) =>
      order(once, { ConditionExpression: "attribute_exists(id)" }, { onConditionFailed }),
    );
    expect(await send()).toMatchObject({ status: 409, text: "sold out", isReplay: false });
    expect(await send()).toMatchObject({ status: 409, text: "sold out", isReplay: true });
  });

  test("a step whose outcome is unknown is answered by the kit, not by the app's error handler", async () => {
    const { send } = protect((once) =>
      once.step("charge", { run: () => Promise.reject(new Error("reset")), recover: () => "unknown" }),
    );
    expect(await send()).toMatchObject({ status: 503, code: "outcome_unknown" });
  });

  test("`redact` changes the replay alone", async () => {
    const { send } = protect(() => ({ status: 201, body: "a long secret", cookies: ["s=1"] }), {
      redact: ({ cookies: _cookies, ...response }) => ({ ...response, body: "gone" }),
    });
    expect(await send()).toMatchObject({ text: "a long secret", cookies: ["s=1"] });
    expect(await send()).toMatchObject({ text: "gone", cookies: [] });
  });

  test("no crash makes a second order", async () => {
    const report = await crashAtEveryStep({
      handler: protect().handler,
      event: (key) => eventFor({ key }),
      check: async ({ key, response }) => expect(await kit.ordersFor(key)).toMatchObject([{ id: response.body }]),
    });
    expect(report.runs).toBe(8);
  });

  test("`resumable` is refused with the cure, unless a resumer can run the handler", () => {
    const make = () => protect(order, { operation: "pay", resumable: true });
    if (name === "the wrapper" || name === "Middy") expect(make).not.toThrow();
    else expect(make).toThrow(/`resumable`.*`idempotent/);
  });

  test("`currentRequest()` is each request's own", async () => {
    const { send } = protect(async () => {
      await new Promise((resolve) => setTimeout(resolve, 5));
      return { status: 200, body: currentRequest().key };
    });
    const keys = [randomUUID(), randomUUID()];
    const texts = (await Promise.all(keys.map((key) => send({ key })))).map(({ text }) => text);
    expect(texts).toEqual(keys);
  });

  describe("with capture", () => {
    const captured = (work) => protect(work, { capture: awsSdk() });
    async function save({ key }) {
      const id = randomUUID();
      await kit.local.client.send(new PutCommand({ TableName, Item: { id, key } }));
      return { status: 201, body: id };
    }

    test("no crash makes a second order of the handler's own write", async () => {
      const report = await crashAtEveryStep({
        handler: captured(save).handler,
        event: (key) => eventFor({ key }),
        check: async ({ key, response }) => expect(await kit.ordersFor(key)).toMatchObject([{ id: response.body }]),
      });
      expect(report.calls.at(-1)).toMatch(/^TransactWriteItems/);
    });

    test.each([
      [500, 0],
      [401, 1],
    ])("a thrown %i keeps %i writes", async (status, kept) => {
      const { send, orders } = captured(async (once) => {
        await save(once);
        throw Object.assign(new Error("failed"), { status });
      });
      expect(await send()).toMatchObject({ status });
      expect(await orders()).toHaveLength(kept);
    });

    test("a run that loses a race is never answered, and a later one counts once", async () => {
      const Key = { id: randomUUID() };
      const add = { TableName, Key, UpdateExpression: "ADD n :one", ExpressionAttributeValues: { ":one": 1 } };
      const count = () => kit.local.client.send(new UpdateCommand({ ...add, ReturnValues: "ALL_NEW" }));
      const door = gate();
      const { send } = captured(async () => {
        const { Attributes } = await count();
        await door.pass();
        return { status: 201, body: `${Attributes.n}` };
      });
      const first = send();
      await door.reached;
      await uncaptured(count);
      door.open();
      expect(await first).toMatchObject(
        name === "the wrapper" ? { text: "2" } : { status: 503, headers: { "retry-after": "1" } },
      );
      expect(await send()).toMatchObject({ status: 201, text: "2" });
      expect((await kit.local.client.send(new GetCommand({ TableName, Key }))).Item.n).toBe(2);
    });
  });
});
