import { callerIdentity } from "lambda-idempotency-kit";
import { httpApiEvent, lambdaContext, restApiEvent } from "lambda-idempotency-kit/testing";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { onBus } from "../support/events.ts";
import { bodyOf, isReplay, post } from "../support/kit.ts";
import { setUpWatchedKit } from "../support/watching.ts";

const { wrap, now, warnings, ordersFor, recordsFor } = await setUpWatchedKit();
const MISMATCH = "idempotency_key_reused_with_different_payload";
const naming = (option) => ({ code: MISMATCH, message: expect.stringContaining(`\`${option}\``) });

function expectRefusalNaming(option, response) {
  expect(bodyOf(response)).toMatchObject({
    status: 409,
    code: MISMATCH,
    detail: expect.stringContaining(`\`${option}\``),
  });
}

function withContext(build, requestContext, request = {}) {
  const event = build({ key: now.key, body: {}, user: null, ...request });
  return { ...event, requestContext: { ...event.requestContext, ...requestContext } };
}

describe("two handlers in one Lambda", () => {
  const byId = { key: (job) => job.id };
  const giving = (result) => async () => result;

  test.each([
    ["written apart", () => [async () => "charged", async () => "shipped"]],
    ["made by one function", () => [giving("charged"), giving("shipped")]],
  ])("%s never get each other's result", async (_how, handlers) => {
    const [charge, ship] = handlers().map((handler) => wrap(handler, byId));
    const job = { id: now.key };
    expect(await charge(job, lambdaContext())).toBe("charged");
    await expect(ship(job, lambdaContext())).rejects.toMatchObject(naming("operation"));
    expect(await charge(job, lambdaContext())).toBe("charged");
  });

  test("both run once each has an operation", async () => {
    const [charge, ship] = ["charged", "shipped"].map((operation) => wrap(giving(operation), { ...byId, operation }));
    await charge({ id: now.key }, lambdaContext());
    expect(await ship({ id: now.key }, lambdaContext())).toBe("shipped");
  });

  test("a handler that is wrapped anew for each invocation is one handler", async () => {
    const runs = [];
    for (const _delivery of [1, 2]) await wrap(async () => runs.push(1), byId)({ id: now.key }, lambdaContext());
    expect(runs).toHaveLength(1);
  });
});

describe("two callers under one default tenant", () => {
  test.each([
    ["a REST authorizer's constant principal", restApiEvent, (sub) => ({ authorizer: { principalId: "user", sub } })],
    ["an HTTP authorizer's", httpApiEvent, (sub) => ({ authorizer: { lambda: { principalId: "user", sub } } })],
    ["a principal that is the app", restApiEvent, (userId) => ({ authorizer: { principalId: "shop-app", userId } })],
    [
      "claims with no subject",
      restApiEvent,
      (email) => ({ authorizer: { claims: { email } }, identity: { apiKeyId: "k" } }),
    ],
    [
      "one user in two organisations",
      httpApiEvent,
      (org_id) => ({ authorizer: { jwt: { claims: { sub: "a", org_id } } } }),
    ],
  ])("%s: the second is refused, and the first still replays", async (_name, build, contextOf) => {
    const handler = wrap();
    const send = (who) => handler(withContext(build, contextOf(who)), lambdaContext());
    const first = await send("ani");
    expectRefusalNaming("tenant", await send("budi"));
    expect((await send("ani")).body).toBe(first.body);
    expect(JSON.stringify(await recordsFor(now.key))).not.toContain('"ani"');
  });

  test("what changes with each call or token does not make another caller", async () => {
    const send = (n) => {
      const authorizer = {
        principalId: "ani",
        integrationLatency: n,
        exp: n,
        requestId: `${n}`,
        ...(n && { email: "a@b" }),
      };
      return wrap()(withContext(restApiEvent, { authorizer }), lambdaContext());
    };
    await send(0);
    expect(isReplay(await send(1))).toBe(true);
    expect(warnings()).toEqual([]);
  });

  test("one API key is warned of once, unless `tenant` says that it is meant", async () => {
    const event = () => withContext(restApiEvent, { identity: { apiKeyId: "app" } });
    await wrap(undefined, { tenant: callerIdentity })(event(), lambdaContext());
    expect(warnings()).toEqual([]);
    const handler = wrap();
    for (const _retry of [1, 2]) await handler(event(), lambdaContext());
    expect(warnings()).toEqual([expect.stringContaining("`tenant`")]);
  });

  describe("behind CloudFront's origin access control", () => {
    const arn = (edge) => `arn:aws:sts::111122223333:assumed-role/OriginAccessControlRole/EdgeCredentialsProxy+${edge}`;
    const through = (edge) => withContext(httpApiEvent, { authorizer: { iam: { userArn: arn(edge) } } });

    test("a retry through another edge is replayed, with a warning", async () => {
      const handler = wrap();
      await handler(through("CGK51"), lambdaContext());
      expect(isReplay(await handler(through("SIN2"), lambdaContext()))).toBe(true);
      expect(warnings()).toEqual([expect.stringContaining("`tenant`")]);
    });

    test("a record under the edge's own name still replays", async () => {
      await wrap(undefined, { tenant: () => `iam||${arn("CGK51")}` })(through("CGK51"), lambdaContext());
      expect(isReplay(await wrap()(through("CGK51"), lambdaContext()))).toBe(true);
    });
  });

  test("a WebSocket message with no authorizer is warned of, and two routes are kept apart", async () => {
    const handler = wrap(async () => "done", { key: () => now.key, fingerprint: (event) => event.body });
    const send = (routeKey) =>
      handler({ requestContext: { routeKey, connectionId: "c" }, body: "{}" }, lambdaContext());
    await send("buy");
    await expect(send("sell")).rejects.toMatchObject(naming("operation"));
    expect(warnings()[0]).toContain("`tenant`");
  });
});

describe("an option that misses", () => {
  const capture = (handler, id) =>
    post(handler, { key: now.key, route: "/orders/{id}/capture", path: `/orders/${id}/capture` });

  test.each([
    ["finds nothing", (event) => event.pathParameters.orderId],
    ["returns an object", (event) => event.pathParameters],
    ["writes undefined into its text", (event) => `order/${event.pathParameters.orderId}`],
  ])("a `resource` that %s does not replay one order for another", async (_what, resource) => {
    const handler = wrap(undefined, { resource });
    await capture(handler, 1);
    expectRefusalNaming("resource", await capture(handler, 2));
    expect(isReplay(await capture(handler, 1))).toBe(true);
    expect(warnings()[0]).toContain("`resource`");
  });

  test("a `tenant` that writes undefined into its text does not replay one user for another", async () => {
    const handler = wrap(undefined, { tenant: (event) => `user/${event.userId}` });
    await post(handler, { key: now.key, user: "ani" });
    expectRefusalNaming("tenant", await post(handler, { key: now.key, user: "budi" }));
  });

  test("one `operation` on two routes is warned of when a key crosses them", async () => {
    const handler = wrap(undefined, { operation: "orders" });
    for (const path of ["/capture", "/capture"]) await post(handler, { key: now.key, path });
    expect(warnings()).toEqual([]);
    await post(handler, { key: now.key, path: "/cancel" });
    expect(warnings()).toEqual([expect.stringContaining("two routes")]);
  });
});

describe("two events about one order", () => {
  const options = { key: (_event, detail) => detail.id, schema: z.object({ id: z.string() }) };

  test("the second type is not acknowledged undone", async () => {
    const handler = wrap(async () => {}, options);
    await handler(onBus({ id: now.key }, "Paid"), lambdaContext());
    await expect(handler(onBus({ id: now.key }, "Cancelled"), lambdaContext())).rejects.toMatchObject(
      naming("resource"),
    );
  });

  test("both run with the type as `resource`", async () => {
    const work = vi.fn();
    const handler = wrap(work, { ...options, resource: (event) => event["detail-type"] });
    for (const type of ["Paid", "Cancelled", "Paid"]) await handler(onBus({ id: now.key }, type), lambdaContext());
    expect(work).toHaveBeenCalledTimes(2);
  });
});

describe("bytes that are not UTF-8", () => {
  test("in a query tell requests apart, however they are spelt", async () => {
    const send = (query) => post(wrap(), { key: now.key, path: `/orders?${query}` });
    await send("n=%FC&a=1");
    expect(bodyOf(await send("n=%F6&a=1")).code).toBe(MISMATCH);
    expect(isReplay(await send("a=1&n=%fc"))).toBe(true);
  });

  test("in a form that a schema reads tell requests apart", async () => {
    const headers = { "Content-Type": "application/x-www-form-urlencoded" };
    const send = (body) =>
      post(wrap(undefined, { schema: z.object({ n: z.string() }) }), { key: now.key, headers, body });
    await send("n=%FC");
    expect(bodyOf(await send("n=%F6")).code).toBe(MISMATCH);
    expect(await ordersFor(now.key)).toHaveLength(1);
  });
});
