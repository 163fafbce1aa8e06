import { randomUUID } from "node:crypto";
import middy6 from "@middy/core";
import cors from "@middy/http-cors";
import errorHandler from "@middy/http-error-handler";
import headerNormalizer from "@middy/http-header-normalizer";
import jsonBodyParser from "@middy/http-json-body-parser";
import { idempotency, idempotent } from "lambda-idempotency-kit";
import { httpApiEvent, lambdaContext, restApiEvent } from "lambda-idempotency-kit/testing";
import middy7 from "middy7";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { gate, never } from "../support/faults.ts";
import { bodyOf, isReplay, post, setUpKit } from "../support/kit.ts";

const { options, createOrder, ordersTable, ordersFor, recordsFor } = await setUpKit();
let key: string;
beforeEach(() => {
  key = randomUUID();
});

const permutations = (list) =>
  list.length
    ? list.flatMap((first) => permutations(list.filter((other) => other !== first)).map((rest) => [first, ...rest]))
    : [[]];
const ORIGINS = ["https://a.example", "https://b.example"];
const middlewares = {
  kit: () => idempotency(options),
  cors: () => cors({ origins: ORIGINS, exposeHeaders: "Idempotent-Replayed, Retry-After" }),
  errors: () => errorHandler({ logger: false }),
  parser: jsonBodyParser,
  normalizer: headerNormalizer,
};

/** Middy's early timeout fires 50 ms into the handler, with most of the invocation left. */
const steadyContext = () => ({ getRemainingTimeInMillis: () => 30_000 });
const EARLY = { timeoutEarlyInMillis: 29_950 };

describe.each([
  ["Middy 6", middy6],
  ["Middy 7", middy7],
])("%s", (_version, middy) => {
  const stack = (names, handler = createOrder) =>
    middy()
      .use(names.map((name) => middlewares[name]()))
      .handler(handler);
  const kitThen = (inner, handler = createOrder) => middy().use(idempotency(options)).use(inner).handler(handler);

  test("in all 120 orders, a browser can read the response, its replay, a 400 and a 409", async () => {
    for (const names of permutations(Object.keys(middlewares))) {
      const send = (request) =>
        stack(names)(
          restApiEvent({
            key: `${key}${names}`.replaceAll(",", "-"),
            body: { a: 1 },
            headers: { Origin: ORIGINS[0] },
            ...request,
          }),
          lambdaContext(),
        );
      const [first, replay, keyless, mismatch] = [
        await send({}),
        await send({}),
        await send({ key: undefined }),
        await send({ body: { a: 2 } }),
      ];
      expect(replay, `${names}`).toEqual({ ...first, headers: { ...first.headers, "Idempotent-Replayed": "true" } });
      const seen = [first, keyless, mismatch].map(({ statusCode, headers }) => [
        statusCode,
        headers["Access-Control-Allow-Origin"],
        headers["Access-Control-Expose-Headers"],
      ]);
      expect(seen, `${names}`).toEqual(
        [201, 400, 409].map((status) => [status, ORIGINS[0], "Idempotent-Replayed, Retry-After"]),
      );
      expect(mismatch.headers["Content-Type"]).toBe("application/problem+json");
    }
  });

  describe.each(permutations(["kit", "cors", "errors"]))("%s, %s, %s", (...names) => {
    test("a replay to another origin names that origin", async () => {
      await post(stack(names), { key, headers: { Origin: ORIGINS[0] } });
      expect(
        (await post(stack(names), { key, headers: { Origin: ORIGINS[1] } })).headers["Access-Control-Allow-Origin"],
      ).toBe(ORIGINS[1]);
    });

    test("a refusal at the commit has the CORS headers, and none of the discarded response's", async () => {
      const handler = stack(names, (event, context) => {
        context.idempotency.check({
          TableName: ordersTable,
          Key: { id: key },
          ConditionExpression: "attribute_exists(id)",
        });
        return createOrder(event, context);
      });
      const { statusCode, headers } = await post(handler, { key, headers: { Origin: ORIGINS[0] } });
      expect(statusCode).toBe(409);
      expect(headers["Access-Control-Allow-Origin"]).toEqual(ORIGINS[0]);
      expect(headers.Location).toEqual(undefined);
    });

    test("a thrown error reaches the error handler, and frees the key", async () => {
      const handler = stack(names, async (event, context) => {
        await createOrder(event, context);
        throw Object.assign(new Error("no such product"), { statusCode: 404 });
      });
      expect(await post(handler, { key })).toMatchObject({ statusCode: 404, body: "no such product" });
      expect(await ordersFor(key)).toEqual([]);
      expect((await recordsFor(key))[0].status).toBe("failed");
    });
  });

  test("the body parser before us or after gives the same fingerprint", async () => {
    await post(stack(["parser", "kit"]), { key, body: Buffer.from('{ "b": 2.0, "a": "é" }') });
    expect(isReplay(await post(stack(["kit", "parser"]), { key, body: '{"a":"\\u00e9","b":2}' }))).toBe(true);
  });

  test("a number that the body parser has rounded is refused, not taken for its neighbour", async () => {
    expect(bodyOf(await post(stack(["parser", "kit"]), { key, body: '{"id":9007199254740993}' }))).toMatchObject({
      status: 400,
      detail: expect.stringContaining("as a string"),
    });
  });

  test("behind the body parser, a rounded number counts only if the fingerprint keeps it", async () => {
    const send = (fingerprint) =>
      post(
        middy()
          .use(jsonBodyParser())
          .use(idempotency({ ...options, fingerprint }))
          .handler(createOrder),
        {
          key,
          body: '{"a":1,"id":9007199254740993}',
        },
      );
    expect((await send(({ id }) => `id:${id}`)).statusCode).toBe(400);
    expect((await send(({ a }) => a)).statusCode).toBe(201);
  });

  test("an earlier middleware's error passes through, and no record is touched", async () => {
    const error = new Error("forbidden");
    await expect(
      post(
        middy()
          .before(() => Promise.reject(error))
          .use(idempotency(options))
          .handler(createOrder),
        { key },
      ),
    ).rejects.toBe(error);
    expect(await recordsFor(key)).toEqual([]);
  });

  test.each([
    [
      "assigns",
      (request) =>
        void Object.assign(request, { response: { statusCode: 500, headers: { "Access-Control-Allow-Origin": "*" } } }),
    ],
    [
      "edits in",
      (request) => {
        request.response.statusCode = 500;
        request.response.body = request.error.message;
        request.response.headers["Access-Control-Allow-Origin"] = "*";
      },
    ],
    ["returns", () => ({ statusCode: 500, headers: { "Access-Control-Allow-Origin": "*" } })],
  ])("an error handler that always %s a 500 spoils no replay and no refusal", async (_name, onError) => {
    for (const handler of [
      middy().onError(onError).use(idempotency(options)).handler(createOrder),
      kitThen({ onError }),
    ]) {
      const { body } = await post(handler, { key });
      expect(await post(handler, { key })).toMatchObject({
        statusCode: 201,
        body,
        headers: { "Access-Control-Allow-Origin": "*" },
      });
      expect(bodyOf(await post(handler, {})).code).toBe("missing_idempotency_key");
    }
  });

  test("an outer error handler does not hide the first response from a duplicate that throws, at-commit", async () => {
    const handler = middy()
      .use(middlewares.cors())
      .onError((request) => void Object.assign(request, { response: { statusCode: 500 } }))
      .use(idempotency({ ...options, reserve: "at-commit" }))
      .handler(vi.fn().mockImplementationOnce(createOrder).mockRejectedValue(new Error("exists")));
    const first = await post(handler, { key, headers: { Origin: ORIGINS[0] } });
    expect(await post(handler, { key, headers: { Origin: ORIGINS[0] } })).toMatchObject(first);
  });

  test("an inner hook that compresses does not mislabel a refusal", async () => {
    const onError = ({ response }) =>
      void Object.assign(response, { body: "zipped", headers: { ...response.headers, "Content-Encoding": "gzip" } });
    const refusal = await post(kitThen({ onError }), {});
    expect(bodyOf(refusal).status).toBe(400);
    expect(refusal.headers["Content-Encoding"]).toEqual(undefined);
  });

  test("a timeout inside a wrapped Middy chain keeps the key", async () => {
    await expect(
      post(idempotent(middy(EARLY).handler(never), options), { key }, steadyContext()),
    ).rejects.toMatchObject({ name: "TimeoutError" });
    expect(await recordsFor(key)).toMatchObject([{ status: "processing" }]);
  });

  test("an outer hook that throws after the commit does not release the key", async () => {
    await expect(
      post(
        middy()
          .after(() => Promise.reject(new Error("late")))
          .use(idempotency(options))
          .handler(createOrder),
        { key },
      ),
    ).rejects.toThrow("late");
    expect(isReplay(await post(stack(["kit"]), { key }))).toBe(true);
  });

  test("an inner `after` that returns a value commits before the client sees it", async () => {
    const response = await post(kitThen({ after: ({ response }) => ({ ...response, statusCode: 202 }) }), { key });
    expect(await ordersFor(key)).toMatchObject([bodyOf(response)]);
    expect(await post(stack(["kit"]), { key })).toMatchObject({ statusCode: 202, body: response.body });
  });

  test.each([
    ["`before` that answers 401", { before: () => ({ statusCode: 401 }) }, createOrder, 401],
    [
      "`onError` that answers 200",
      { onError: () => ({ statusCode: 200 }) },
      (event, context) => createOrder(event, context).then(() => Promise.reject(new Error("x"))),
      200,
    ],
  ])("an inner %s commits nothing, and frees the key", async (_name, inner, handler, statusCode) => {
    expect(await post(kitThen(inner, handler), { key })).toEqual({ statusCode });
    expect(await ordersFor(key)).toEqual([]);
    expect((await recordsFor(key))[0].status).toBe("failed");
  });

  test("an inner `onError` that throws still frees the key", async () => {
    await expect(
      post(
        kitThen({ onError: () => Promise.reject(new Error("mapped")) }, () => Promise.reject(new Error("x"))),
        { key },
      ),
    ).rejects.toThrow("mapped");
    await expect.poll(() => recordsFor(key), { timeout: 30_000 }).toMatchObject([{ status: "failed" }]);
  });

  test("the SDK's TimeoutError is not taken for Middy's", async () => {
    await expect(
      post(
        stack(["kit"], () => Promise.reject(Object.assign(new Error("slow"), { name: "TimeoutError" }))),
        { key },
      ),
    ).rejects.toThrow("slow");
    expect(await recordsFor(key)).toMatchObject([{ status: "failed" }]);
  });

  test("the early timeout stores nothing, and keeps the key while the handler may run", async () => {
    const handler = vi.fn((event, context) => createOrder(event, context).then(never));
    await expect(
      post(middy(EARLY).use(idempotency(options)).handler(handler), { key }, steadyContext()),
    ).rejects.toMatchObject({ name: "TimeoutError" });
    expect(() => handler.mock.calls[0][1].idempotency.emit("late", {})).toThrow("timed out");
    expect(await ordersFor(key)).toEqual([]);
    expect((await recordsFor(key))[0].status).toBe("processing");
  });

  test.each([[{}], [{ timeoutEarlyResponse: () => ({ statusCode: 202 }) }]])(
    "through the wrapper too, with %o",
    async (plugin) => {
      const [door, observe] = [gate(), vi.fn()];
      const slow = async (event, context) => {
        const response = await createOrder(event, context).catch(() => ({ statusCode: 201 }));
        await door.pass();
        return response;
      };
      await post(
        middy({ ...EARLY, ...plugin }).handler(idempotent(slow, { ...options, observe })),
        { key },
        steadyContext(),
      ).catch(() => {});
      door.open();
      await expect.poll(() => observe.mock.lastCall?.[0].type, { timeout: 30_000 }).toBe("timeout");
      expect(await ordersFor(key)).toEqual([]);
      expect((await recordsFor(key))[0].status).toBe("processing");
    },
  );

  test("a timeoutEarlyResponse in the invocation's last milliseconds commits nothing through the middleware", async () => {
    let remainingMs = 30_000;
    const timeoutEarlyResponse = () => {
      remainingMs = 5;
      return { statusCode: 408 };
    };
    const handler = middy({ ...EARLY, timeoutEarlyResponse })
      .use(idempotency(options))
      .handler((event, context) => createOrder(event, context).then(never));
    expect(await post(handler, { key }, { getRemainingTimeInMillis: () => remainingMs })).toEqual({ statusCode: 408 });
    expect(await ordersFor(key)).toEqual([]);
    expect((await recordsFor(key))[0].status).toBe("processing");
  });

  test("a step that fails as the invocation runs out is still answered with a whole problem", async () => {
    let remainingMs = 30_000;
    function run() {
      remainingMs = 5;
      throw new Error("no reply");
    }
    const handler = stack(["kit"], (_event, { idempotency: once }) =>
      once.step("charge", { run, recover: () => "unknown" }),
    );
    const response = await post(handler, { key }, { getRemainingTimeInMillis: () => remainingMs });
    expect(bodyOf(response).code).toBe("outcome_unknown");
    expect(response.headers["Retry-After"]).toBe("1");
  });

  test("requests that share one handler and one context object keep their own attempts", async () => {
    const [handler, context] = [
      stack(["kit"], (event, context) => Promise.resolve().then(() => createOrder(event, context))),
      lambdaContext(),
    ];
    const responses = await Promise.all([1, 2, 3].map((n) => post(handler, { key: `${key}${n}` }, context)));
    for (const n of [1, 2, 3]) expect(await ordersFor(`${key}${n}`)).toMatchObject([bodyOf(responses[n - 1])]);
  });

  test.each(["GET", "HEAD", "OPTIONS"])("%s passes through untouched", async (method) => {
    const [context, echo] = [lambdaContext(), async (_event, given) => given];
    for (const handler of [stack(["kit"], echo), idempotent(echo, options)])
      expect(await handler(httpApiEvent({ method, key, user: null }), context)).toBe(context);
    expect(await recordsFor(key)).toEqual([]);
  });

  test.each([[undefined], [null], [{ statusCode: 500 }]])(
    "off HTTP, %o is replayed as it is and refusals are thrown",
    async (result) => {
      const run = vi.fn(async () => result);
      const handler = middy()
        .use(idempotency({ ...options, operation: "job", key: (event) => event.job }))
        .handler(run);
      for (const _delivery of [1, 2]) expect(await handler({ job: key }, lambdaContext())).toEqual(result);
      await expect(handler({ job: key, more: 1 }, lambdaContext())).rejects.toMatchObject({
        name: "IdempotencyError",
        code: "idempotency_key_reused_with_different_payload",
      });
      expect(run).toHaveBeenCalledTimes(1);
    },
  );
});
