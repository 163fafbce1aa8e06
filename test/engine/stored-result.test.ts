import { PassThrough, Readable } from "node:stream";
import middy from "@middy/core";
import { idempotency, idempotentBatch } from "lambda-idempotency-kit";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, test, vi } from "vitest";
import { sqsRecord } from "../support/events.ts";
import { bodyOf, isReplay, post, scan } from "../support/kit.ts";
import { setUpWatchedKit } from "../support/watching.ts";

const { local, options, wrap, now, createOrder, ordersTable, ordersFor } = await setUpWatchedKit();
const LATE = { reserve: "at-commit", cache: true };
const send = (handler) => post(handler, { key: now.key });

test.each([
  { statusCode: 409, headers: { "retry-after": 3 } },
  { statusCode: 409, multiValueHeaders: { "Retry-After": ["3"] } },
  { statusCode: 409, body: '{"code":"request_in_progress"}' },
  { statusCode: 423, headers: { "Retry-After": "3" } },
])("the passing conflict %j is not stored", async (response) => {
  expect(await send(wrap(async () => response))).toBe(response);
  expect((await send(wrap())).statusCode).toBe(201);
});

test("a stream's batch that failed at its first record runs again", async () => {
  const event = { Records: [{ kinesis: { sequenceNumber: "1", data: "" } }] };
  const work = vi.fn(async () => ({ batchItemFailures: [{ itemIdentifier: "1" }] }));
  const handler = wrap(work, { operation: "job", key: () => now.key });
  for (const _delivery of [1, 2]) await handler(event, lambdaContext());
  expect(work).toHaveBeenCalledTimes(2);
});

test.each([
  ["the wrapper round the middleware", () => wrap(middy().use(idempotency(options)).handler(createOrder))],
  ["the middleware round the wrapper", () => middy().use(idempotency(options)).handler(wrap())],
  ["the wrapper twice", () => wrap(wrap())],
  ["the wrapper twice, with no context between", () => wrap((event) => wrap()(event))],
  ["two layers that reserve at the commit, and cache", () => wrap((event) => wrap(undefined, LATE)(event), LATE)],
])("%s is a set-up error that leaves the key usable", async (_layers, protect) => {
  await expect(send(protect())).rejects.toMatchObject({
    code: "invalid_options",
    message: expect.stringContaining("Two layers"),
  });
  expect((await send(wrap())).statusCode).toBe(201);
  expect(await ordersFor(now.key)).toHaveLength(1);
});

test.each([
  ["assigns text", (response) => (response.body = "{}"), { body: "{}" }],
  ["assigns an object", (response) => (response.headers = {}), { body: "secret" }],
  ["returns only a body", () => ({ body: "{}" }), { body: "{}" }],
  ["returns text", () => "hidden", { body: "hidden" }],
])("a `redact` that %s keeps the status", async (_what, redact, expected) => {
  const handler = wrap(async () => ({ statusCode: 402, body: "secret" }), { redact });
  await send(handler);
  expect(await send(handler)).toMatchObject({ statusCode: 402, ...expected });
});

describe("streams", () => {
  test.each([
    ["a Node stream", () => ({ statusCode: 200, body: Readable.from("a") })],
    ["a web stream", () => ({ statusCode: 200, body: new Blob(["a"]).stream() })],
    ["a Response", () => new Response("a")],
    ["a bare stream", () => Readable.from("a")],
  ])("%s commits, and its retry is a 410", async (_what, respond) => {
    const handler = wrap(async (event, context) => (await createOrder(event, context)) && respond());
    await send(handler);
    expect(bodyOf(await send(handler))).toMatchObject({ status: 410, code: "response_not_replayable" });
    expect(await ordersFor(now.key)).toHaveLength(1);
  });

  test("`streamifyResponse` is a set-up error, inside the wrapper or round it", async () => {
    const streaming = Object.assign(async () => {}, {
      [Symbol.for("aws.lambda.runtime.handler.streaming")]: "response",
    });
    expect(() => wrap(streaming)).toThrow("streamed response");
    await expect(wrap()(httpApiEvent({ key: now.key }), new PassThrough(), lambdaContext())).rejects.toThrow(
      "streamed response",
    );
    const runtimesStream = { write() {}, end() {}, setContentType() {} };
    const batch = idempotentBatch(createOrder, { ...options, operation: "job" });
    for (const handler of [wrap(), batch]) {
      await expect(handler(httpApiEvent({ key: now.key }), runtimesStream, lambdaContext())).rejects.toThrow(
        "streamed response",
      );
    }
  });
});

test.each([
  ["no authorizer", {}],
  ["a `tenant` that counts on a login", { tenant: (event) => event.requestContext.authorizer.jwt.claims.sub }],
])("a login with no key and %s stores no token, and commits its writes", async (_name, more) => {
  const login = async (_event, { idempotency: once }) => {
    once.put({ TableName: ordersTable, Item: { id: once.id("session"), key: now.key } });
    return { statusCode: 302, headers: { Location: "/home?token=s3cret" }, body: "s3cret" };
  };
  const response = await post(wrap(login, { required: false, ...more }), { user: null });
  expect(response.body).toBe("s3cret");
  expect(isReplay(response)).toBe(false);
  expect(await ordersFor(now.key)).toHaveLength(1);
  expect(JSON.stringify(await scan(local, local.table))).not.toContain("s3cret");
  expect(now.seen.map(({ type }) => type)).toEqual(["new", "commit"]);
});

test("a `redact` that is shared with a consumer leaves its redeliveries alone", async () => {
  const handler = idempotentBatch(async () => {}, {
    ...options,
    operation: "job",
    redact: (response) => delete response.cookies,
  });
  const event = { Records: [sqsRecord({ n: 1 })] };
  for (const _delivery of [1, 2]) expect(await handler(event, lambdaContext())).toEqual({ batchItemFailures: [] });
});
