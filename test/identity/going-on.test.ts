// Where going on would give a wrong result, the kit gives the right one or refuses.
import { setTimeout as sleep } from "node:timers/promises";
import { format } from "node:util";
import middy from "@middy/core";
import { idempotency, idempotentBatch, idempotentFunction, idempotentWebhook } from "lambda-idempotency-kit";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { afterEach, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { kafkaEvent, kinesisText } from "../support/batches.ts";
import { cloudEvent, failedIds, onBus, sqsRecord } from "../support/events.ts";
import { bodyOf, isReplay, post } from "../support/kit.ts";
import { setUpWatchedKit } from "../support/watching.ts";

const { options, wrap, now, ordersTable: TableName, ordersFor, recordsFor } = await setUpWatchedKit();
const send = (handler, request?, context?) => post(handler, { key: now.key, ...request }, context);
const batch = (work, more?) => idempotentBatch(work, { ...options, operation: "job", onError() {}, ...more });
const fail = () => Promise.reject(new RangeError("down"));

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

describe("on Lambda", () => {
  const VARIABLE = "IDEMPOTENCY_REPORT_BATCH_ITEM_FAILURES";
  /** Lambda's own context, unlike the test helper's, does not say that reports are read. */
  function onLambda(variables = {}) {
    for (const [name, value] of Object.entries({ AWS_LAMBDA_FUNCTION_NAME: "job", ...variables }))
      vi.stubEnv(name, value);
    return { functionName: "job", getRemainingTimeInMillis: () => 30_000 };
  }
  const queue = sqsRecord({}).eventSourceARN;

  test.each([
    ["SQS", { Records: [sqsRecord({})] }, {}],
    ["Kinesis", { Records: [kinesisText("{}")] }, {}],
    ["a pipe", [sqsRecord({})], {}],
    [
      "a queue that the variable does not list",
      { Records: [sqsRecord({}, { queue: "other" })] },
      { [VARIABLE]: queue },
    ],
  ])("no record of %s runs until somebody says whether reports are read", async (_name, event, variables) => {
    const work = vi.fn();
    await expect(batch(work)(event, onLambda(variables))).rejects.toThrow("`reportBatchItemFailures: true`");
    expect(work).not.toHaveBeenCalled();
  });

  test.each([
    ["the option", { reportBatchItemFailures: true }, {}],
    ["the variable", {}, { [VARIABLE]: "true" }],
    ["the variable, for this queue", {}, { [VARIABLE]: `arn:other,${queue}` }],
  ])("a failure is reported once %s says so", async (_name, more, variables) => {
    expect(failedIds(await batch(fail, more)({ Records: [sqsRecord({})] }, onLambda(variables)))).toHaveLength(1);
  });

  test.each([
    ["the option", { reportBatchItemFailures: false }, { [VARIABLE]: "true" }],
    ["the variable", {}, { [VARIABLE]: "false" }],
  ])(
    "a failure is thrown where %s says that reports are not read, and the rest runs once",
    async (_name, more, variables) => {
      const work = vi.fn((_record, { idempotency: once }) => once.input.fails && once.attempt === 1 && fail());
      const event = { Records: [sqsRecord({ fails: true }), sqsRecord({})] };
      await expect(batch(work, more)(event, onLambda(variables))).rejects.toThrow("down");
      await batch(work, more)(event, onLambda(variables));
      expect(work).toHaveBeenCalledTimes(3);
    },
  );

  test("the test helper's context says so by itself, and Kafka needs nobody to", async () => {
    const context = onLambda();
    expect(failedIds(await batch(fail)({ Records: [sqsRecord({})] }, lambdaContext()))).toHaveLength(1);
    expect(failedIds(await batch(() => {})(kafkaEvent([["{}"]]), context))).toEqual([]);
  });

  test("IDEMPOTENCY_DISABLED is refused", async () => {
    onLambda({ IDEMPOTENCY_DISABLED: "true" });
    await expect(send(wrap())).rejects.toThrow("IDEMPOTENCY_DISABLED");
    expect(await ordersFor(now.key)).toEqual([]);
  });
});

test("a record whose handler returns its own `batchItemFailures` has failed", async () => {
  const Records = [sqsRecord({ fails: true }), sqsRecord({})];
  const work = ({ messageId }, { idempotency: once }) => ({
    batchItemFailures: once.input.fails ? [{ itemIdentifier: messageId }] : [],
  });
  expect(failedIds(await batch(work)({ Records }, lambdaContext()))).toEqual([Records[0].messageId]);
});

test("AppSync arguments that fail `schema` are refused, with `key` set", async () => {
  const work = vi.fn();
  const event = {
    arguments: { n: "a" },
    identity: { sub: "ani" },
    info: { parentTypeName: "Mutation", fieldName: "order" },
  };
  const handler = wrap(work, { key: () => now.key, schema: z.object({ n: z.number().optional() }) });
  await expect(handler(event, lambdaContext())).rejects.toMatchObject({ code: "invalid_payload" });
  expect(work).not.toHaveBeenCalled();
});

describe("what is stored of a response", () => {
  test.each([
    ["null", () => null],
    ["a member that it lacks", (response) => response.safe],
  ])("is nothing where `redact` gives %s", async (_what, redact) => {
    const handler = wrap(() => ({ statusCode: 201, headers: { Location: "/s3cret" }, body: "s3cret" }), { redact });
    expect((await send(handler)).body).toBe("s3cret");
    expect(bodyOf(await send(handler)).code).toBe("response_not_replayable");
    expect(JSON.stringify(await recordsFor(now.key))).not.toContain("s3cret");
  });

  test.each([
    { headers: { "Set-Cookie": "session=s3cret" } },
    { multiValueHeaders: { "set-cookie": ["session=s3cret"] } },
    { cookies: ["session=s3cret"] },
  ])("has no cookie, given as %j, which only the first caller gets", async (members) => {
    const handler = wrap(() => ({ statusCode: 201, ...members }));
    expect(await send(handler)).toMatchObject(members);
    expect(JSON.stringify([await send(handler), await recordsFor(now.key)])).not.toContain("s3cret");
  });

  test("keeps a `cookies` member of a result that is itself the body", async () => {
    const handler = wrap(() => ({ cookies: 12 }));
    await send(handler);
    expect(bodyOf(await send(handler))).toEqual({ cookies: 12 });
  });
});

describe("a number that JavaScript would round", () => {
  const BODY = '{"id":9007199254740993,"less":[-9.007199254740993e15],"small":1.5}';
  const EXACT = { id: 9007199254740993n, less: [-9007199254740993n], small: 1.5 };

  test("reaches the handler as a bigint, and is staged exactly", async () => {
    const work = vi.fn((_event, { idempotency: once }) =>
      once.put({ TableName, Item: { id: now.key, key: now.key, n: once.input.id } }),
    );
    await send(wrap(work), { body: BODY });
    expect(work.mock.calls[0][1].idempotency.input).toEqual(EXACT);
    expect(await ordersFor(now.key)).toMatchObject([{ n: 9007199254740993n }]);
  });

  test.each([
    ["an SQS message", BODY, (input) => input],
    ["an event in a queue", JSON.stringify(onBus("BODY", "Paid")).replace('"BODY"', BODY), (input) => input],
    [
      "a CloudEvent in a queue",
      JSON.stringify(cloudEvent({ data: "BODY" })).replace('"BODY"', BODY),
      (input) => input.data,
    ],
  ])("is exact in %s, and is not taken for its neighbour", async (_name, text, dataOf) => {
    const inputs = [];
    const handler = batch((_record, { idempotency: once }) => void inputs.push(dataOf(once.input)), {
      key: () => now.key,
    });
    const Records = [text, text.replace(`"id":9007199254740993`, `"id":9007199254740995`)].map((body) =>
      sqsRecord(body),
    );
    expect(failedIds(await handler({ Records }, lambdaContext()))).toHaveLength(1);
    expect(inputs).toEqual([EXACT]);
  });

  test("is refused by a schema that wants a number, taken by one that wants a bigint, and ignored by one that drops it", async () => {
    const statusUnder = async (shape) =>
      (await post(wrap(undefined, { schema: z.object(shape) }), { key: crypto.randomUUID(), body: BODY })).statusCode;
    expect([
      await statusUnder({ id: z.number() }),
      await statusUnder({ id: z.bigint() }),
      await statusUnder({ small: z.number() }),
    ]).toEqual([422, 201, 201]);
  });

  test("gives `key` its own digits", async () => {
    const handler = wrap(undefined, { key: (_event, { id }) => `${now.key} ${id}`, fingerprint: () => null });
    for (const id of ["9007199254740993", "9007199254740992"])
      expect(isReplay(await post(handler, { body: `{"id":${id}}` }))).toBe(false);
  });

  test("that is a fraction is refused where it is read", async () => {
    const body = '{"ether":1.000000000000000001,"n":1}';
    expect(bodyOf(await send(wrap(undefined, { schema: z.object({ ether: z.number() }) }), { body })).code).toBe(
      "invalid_json",
    );
    await expect(
      send(
        wrap((_event, { idempotency: once }) => once.input.ether),
        { body },
      ),
    ).rejects.toThrow("as a string");
    expect(
      await send(
        wrap((_event, { idempotency: once }) => once.input.n),
        { body },
      ),
    ).toBe(1);
  });
});

describe("a function's replay", () => {
  const twice = async (result, more?) => {
    const protect = idempotentFunction(async () => result, {
      ...options,
      operation: "types",
      tenant: () => "shop",
      key: () => now.key,
      ...more,
    });
    expect(await protect()).toBe(result);
    return protect();
  };

  test.each([
    ["a Date", new Date(5)],
    ["a Buffer", Buffer.of(0, 255)],
    ["a Map of Sets", new Map([[1, new Set([2n])]])],
    ["NaN and undefined", { a: Number.NaN, b: undefined, c: [undefined] }],
    ["plain data", { a: [1, "b", null] }],
    ["a large mixture", { at: new Date(5), text: "a".repeat(10_000) }],
  ])("has the types of %s", async (_name, result) => {
    expect(await twice(result)).toStrictEqual(result);
  });

  test("keeps them through `redact`", async () => {
    expect(await twice({ at: new Date(5), secret: 1 }, { redact: ({ at }) => ({ at }) })).toStrictEqual({
      at: new Date(5),
    });
  });

  test.each([
    ["an instance of a class", { url: new URL("https://example.com") }],
    ["a method", { total() {} }],
  ])("is refused for %s, which could not come back as it was", async (_name, result) => {
    await expect(twice(result)).rejects.toMatchObject({ code: "response_not_replayable" });
  });
});

describe("a handler that answers in an older way", () => {
  const CREATED = { statusCode: 201, body: "made" };
  const older = () => ({ ...lambdaContext(), succeed: vi.fn(), fail: vi.fn(), done: vi.fn() });

  test.each([
    ["`context.succeed`", (_event, context) => context.succeed(CREATED)],
    ["`context.succeed`, from a timer", (_event, context) => void setTimeout(() => context.succeed(CREATED), 50)],
    ["`context.done`, after a call", (_event, context) => void ordersFor("a").then(() => context.done(null, CREATED))],
    [
      "`context.succeed`, in an async function",
      async (_event, context) => sleep(1).then(() => context.succeed(CREATED)),
    ],
    ["a callback that it does not declare", (...args) => void setTimeout(args[2], 50, null, CREATED)],
  ])("by %s has that answer stored", async (_how, handler) => {
    const context = older();
    const deliver = () =>
      post((event, given) => wrap(handler)(event, given, vi.fn()), { key: now.key }, { ...context });
    expect(await deliver()).toEqual(CREATED);
    expect(await deliver()).toMatchObject(CREATED);
    expect([...context.succeed.mock.calls, ...context.done.mock.calls]).toEqual([]);
  });

  test("by `context.fail` has failed, and one that stages and returns nothing commits", async () => {
    await expect(
      send(
        wrap((_event, context) => context.fail(new RangeError("down"))),
        {},
        older(),
      ),
    ).rejects.toThrow("down");
    await send(
      wrap((_event, { idempotency: once }) => once.put({ TableName, Item: { id: now.key, key: now.key } })),
      {},
      older(),
    );
    expect(await ordersFor(now.key)).toHaveLength(1);
  });

  test("by a late `context.fail` fails its webhook, and its record of a batch", async () => {
    const failLate = (_event, context) => void setTimeout(() => context.fail(new RangeError("down")), 20);
    const receiver = idempotentWebhook(failLate, { ...options, operation: "inbox", verify: () => now.key });
    await expect(send(receiver, {}, older())).rejects.toThrow("down");
    const { batchItemFailures } = await batch(failLate)({ Records: [sqsRecord({}), sqsRecord({})] }, older());
    expect(batchItemFailures).toHaveLength(2);
  });

  test("is refused under the middleware, before the caller hears of it", async () => {
    const context = older();
    const { succeed } = context;
    const handler = middy((_event, given) => given.succeed(CREATED)).use(idempotency(options));
    await expect(send(handler, {}, context)).rejects.toThrow("must return its answer");
    expect(succeed).not.toHaveBeenCalled();
  });
});

test("a `redact` that deletes nothing from a body that is text stores nothing", async () => {
  const handler = wrap(() => ({ statusCode: 201, body: '{"token":"s3cret"}' }), {
    redact: ({ body }) => delete body.token,
  });
  await send(handler);
  expect((await send(handler)).statusCode).toBe(410);
});

test("every integer past 2^53 is a bigint, even one that prints as it was sent", async () => {
  const handler = wrap((_event, { idempotency: once }) => ({
    statusCode: 200,
    body: `${once.input.map((n) => typeof n)}`,
  }));
  expect((await send(handler, { body: "[76561198039398740,9007199254740991,1e21]" })).body).toBe(
    "bigint,number,number",
  );
});

test("data that encodes no text is refused behind a function that hides Middy", async () => {
  const record = kinesisText("");
  record.kinesis.data = "ping";
  await expect(batch(() => {})({ Records: [record] }, lambdaContext())).rejects.toThrow("`decoded: true`");
});

describe("text stays text", () => {
  test("in the log line of a record whose id is 50%off", async () => {
    const log = vi.spyOn(console, "error").mockImplementation(() => {});
    await batch(fail, { onError: undefined })(
      { Records: [{ ...sqsRecord({}), messageId: "50%off" }] },
      lambdaContext(),
    );
    expect(format(...log.mock.calls[0])).toMatch(/^Record "50%off" failed\. RangeError/);
  });

  test.each([
    ["a value that cannot be stored", (once, write) => once.put({ ...write, Item: { at: new Date() } })],
    ["two writes to one item", (once, write) => [once.put(write), once.put(write)]],
    ["an item that is too large", (once, write) => once.put({ ...write, Item: { id: "a".repeat(500_000) } })],
    ["a commit that DynamoDB rejects", (once, write) => once.put(write)],
  ])("where a table's name is quoted for %s", async (_name, stage) => {
    const write = { TableName: "orders\n\u001b[2J", Item: { id: "a" } };
    const { message } = await send(wrap((_event, { idempotency: once }) => void stage(once, write))).catch(
      (error) => error,
    );
    expect(message).toContain(String.raw`"orders\n\u001b[2J"`);
    expect(message).not.toMatch(/\p{Cc}/u);
  });
});

test.each([
  [1_000_000, 75_000, "commits"],
  [0.000001, 130_000, "commits"],
  [1_234_567, 75_000, "transaction_too_large"],
])("an item of %d, %i times over, is sized as DynamoDB sizes it: it %s", async (number, count, ending) => {
  const Item = { id: now.key, numbers: Array(count).fill(number) };
  const ended = await send(wrap((_event, { idempotency: once }) => once.put({ TableName, Item }))).then(
    () => "commits",
    ({ code }) => code,
  );
  expect(ended).toBe(ending);
});
