import { randomUUID } from "node:crypto";
import { gzipSync } from "node:zlib";
import { callerIdentity, idempotent } from "lambda-idempotency-kit";
import { httpApiEvent, lambdaContext, restApiEvent } from "lambda-idempotency-kit/testing";
import { beforeEach, describe, expect, test } from "vitest";
import { z } from "zod";
import { bodyOf, isReplay, post, setUpKit } from "../support/kit.ts";

const { options, createOrder, ordersFor } = await setUpKit();
const handler = idempotent(createOrder, { ...options, tenant: () => "t" });
const send = (event) => handler(event, lambdaContext());
let key: string;
beforeEach(() => {
  key = randomUUID();
});

function albEvent(request, isMultiValue) {
  const { httpMethod, path, body, headers, multiValueHeaders } = restApiEvent(request);
  const query = (request.path.split("?")[1]?.split("&") ?? []).map((pair) => pair.split("="));
  const form = isMultiValue
    ? {
        multiValueHeaders,
        multiValueQueryStringParameters: Object.fromEntries(query.map(([name, value]) => [name, [value]])),
      }
    : { headers, queryStringParameters: Object.fromEntries(query) };
  return { requestContext: { elb: { targetGroupArn: "arn" } }, httpMethod, path, body, ...form };
}

describe.each([
  ["REST API", restApiEvent],
  ["HTTP API", httpApiEvent],
  ["function URL", (request) => ({ ...httpApiEvent(request), routeKey: "$default" })],
  ["ALB", (request) => albEvent(request, false)],
  [
    "ALB behind an event normaliser",
    (request) => ({ ...albEvent(request, false), multiValueQueryStringParameters: {} }),
  ],
  ["ALB with multi-value headers", (request) => albEvent(request, true)],
])("%s", (_name, build) => {
  test("replays a respelled query, refuses another, and keeps paths apart", async () => {
    const first = await send(build({ key, path: "/a?x=1&y=a%20b", body: {} }));
    expect((await send(build({ key, path: "/a?y=a+b&x=%31", body: {} }))).body).toBe(first.body);
    expect((await send(build({ key, path: "/a?x=2&y=a%20b", body: {} }))).statusCode).toBe(409);
    await send(build({ key, path: "/b?x=1&y=a%20b", body: {} }));
    expect(await ordersFor(key)).toHaveLength(2);
  });
});

test("a load balancer gets back the form of headers that it sent", async () => {
  await send(albEvent({ key, path: "/" }, true));
  expect((await send(albEvent({ key, path: "/" }, true))).multiValueHeaders).toEqual({
    "Idempotent-Replayed": ["true"],
  });
  expect(await send(albEvent({ path: "/" }, true))).toEqual({
    statusCode: 400,
    statusDescription: "400 Bad Request",
    isBase64Encoded: false,
    multiValueHeaders: { "Content-Type": ["application/problem+json"] },
    body: expect.stringContaining("missing_idempotency_key"),
  });
});

test("a REST API event with headers: null is 400", async () => {
  const event = { ...restApiEvent({ user: null }), headers: null, multiValueHeaders: null };
  expect(bodyOf(await idempotent(createOrder, options)(event, lambdaContext()))).toEqual({
    type: "about:blank",
    title: "Bad Request",
    status: 400,
    code: "missing_idempotency_key",
    detail: expect.stringContaining("Idempotency-Key"),
  });
});

test("a result with no status code replays as the 200 that an HTTP API made of it", async () => {
  const bare = idempotent(async () => ({ id: 7 }), options);
  expect(await post(bare, { key })).toEqual({ id: 7 });
  expect(await post(bare, { key })).toEqual({
    statusCode: 200,
    body: '{"id":7}',
    headers: { "Content-Type": "application/json", "Idempotent-Replayed": "true" },
  });
});

test("the wrapper declares two parameters, and keeps the context's setters", async () => {
  let waits = true;
  const context = Object.defineProperty(lambdaContext(), "callbackWaitsForEmptyEventLoop", {
    set: (value) => {
      waits = value;
    },
  });
  const wrapped = idempotent(async (_event, given, _third) => {
    given.callbackWaitsForEmptyEventLoop = false;
  }, options);
  await post(wrapped, { key }, context);
  expect(wrapped.length).toBe(2);
  expect(waits).toBe(false);
});

test.each([[() => {}], [undefined]])(
  "a callback-style handler is waited for, whatever it returns (%#)",
  async (given) => {
    const old = idempotent(
      (_event, _context, callback) => setTimeout(() => callback(null, { statusCode: 201, body: randomUUID() })),
      options,
    );
    const invoke = () => old(httpApiEvent({ key }), lambdaContext(), given);
    const first = await invoke();
    expect(first.statusCode).toBe(201);
    expect((await invoke()).body).toEqual(first.body);
  },
);

test.each([
  ["WebSocket", (user) => ({ requestContext: { routeKey: "buy", authorizer: { principalId: user } } })],
  ["AppSync", (sub) => ({ arguments: {}, identity: { sub, issuer: "https://issuer.example" } })],
])("two %s callers with one key are two tenants", async (_name, eventOf) => {
  const other = idempotent(createOrder, {
    ...options,
    operation: "buy",
    tenant: callerIdentity,
    key: () => key,
    fingerprint: () => null,
  });
  for (const user of ["alice", "bob", "alice"]) await other(eventOf(user), lambdaContext());
  expect(await ordersFor(key)).toHaveLength(2);
});

test.each(["GET", "POST"])("a job that has an httpMethod of %s is not taken for a request", async (httpMethod) => {
  const job = idempotent(createOrder, { ...options, operation: "job", key: () => key });
  const first = await job({ httpMethod, url: "a" }, lambdaContext());
  expect(await job({ httpMethod, url: "a" }, lambdaContext())).toEqual(first);
  await expect(job({ httpMethod, url: "b" }, lambdaContext())).rejects.toThrow("another payload");
});

test.each([
  [{ tenant: "shop" }, "`tenant` must be a function"],
  [{ key: "body.id" }, "`key` must be a function"],
  [{ schema: { type: "object" } }, "`schema` must be a Standard Schema"],
  [{ key: async () => "k" }, "`key` cannot be async"],
  [{ resource: async () => "r" }, "`resource` cannot be async"],
])("the option in %o is named as the mistake", async (mistake, message) => {
  await expect(async () => post(idempotent(createOrder, { ...options, ...mistake }), { key })).rejects.toMatchObject({
    code: "invalid_options",
    message: expect.stringContaining(message),
  });
});

describe("the key header", () => {
  const keyOf = idempotent(
    async (_event, context) => ({ statusCode: 503, body: JSON.stringify({ key: context.idempotency.key }) }),
    options,
  );
  const read = async (...values) =>
    bodyOf(await keyOf({ ...restApiEvent(), multiValueHeaders: { "IDEMPOTENCY-key": values } }, lambdaContext()));

  test("a quoted key and a bare one, in any header case, are one key", async () => {
    await send(restApiEvent({ headers: { "Idempotency-Key": `"${key}"` } }));
    expect(isReplay(await send(restApiEvent({ headers: { "idempotency-key": key } })))).toBe(true);
  });

  test.each([
    [[" abc\t"], "abc"],
    [["abc, abc"], "abc"],
    [["abc", '"abc"'], "abc"],
    [['"a,b"'], "a,b"],
    [['"a\\"b\\\\"'], 'a"b\\'],
    [["kunci é 😀"], "kunci é 😀"],
    [[`"${"k".repeat(255)}"`], "k".repeat(255)],
  ])("%j is accepted", async (values, expected) => {
    expect(await read(...values)).toEqual({ key: expected });
  });

  test.each([
    [["k".repeat(256)]],
    [["k".repeat(1e6)]],
    [["a\nb"]],
    [["a\tb"]],
    [["a\u007f"]],
    [["a", "b"]],
    [["a,b"]],
    [['"open']],
    [['"a"b']],
    [['"\\n"']],
    [['"é"']],
  ])("%# is invalid", async (values) => {
    expect(await read(...values)).toMatchObject({ status: 400, code: "invalid_idempotency_key" });
  });

  test.each(["", "  ", '""', '" "'])("%j is missing", async (value) => {
    expect((await read(value)).code).toBe("missing_idempotency_key");
  });

  test("a key option reads the parsed body, and may give a number", async () => {
    const byBody = idempotent(createOrder, { ...options, key: (_event, body) => body.a });
    expect((await post(byBody, {})).body).toBe((await post(byBody, {})).body);
    expect(await ordersFor("1")).toHaveLength(1);
    expect(bodyOf(await post(byBody, { body: undefined })).code).toBe("missing_idempotency_key");
  });
});

describe("bodies", () => {
  const typed = (type, body) => ({ key, body, headers: { "Content-Type": type } });
  const FORM = "application/x-www-form-urlencoded";

  test.each([
    ["spacing, member order and base64", "application/json", Buffer.from('{ "b": 2,\r\n "a": 1 }')],
    ["a byte order mark and a charset", "Application/JSON; charset=utf-8", '\ufeff{"a":1,"b":2}'],
    ["a +json type", "application/vnd.api+json", '{"a":1.0,"b":0.2e1}'],
    ["no type", "", '{"b":2,"a":1}'],
  ])("%s make no other payload", async (_name, type, body) => {
    await post(handler, { key, body: '{"a":1,"b":2}' });
    expect(isReplay(await post(handler, typed(type, body)))).toBe(true);
  });

  test.each([
    [FORM, "a=1&b=2", "a=1&b=3"],
    ["application/octet-stream", Buffer.from([0xff, 0]), Buffer.from([0xfe, 0])],
    ["", "not json", "not  json"],
  ])("a body of type %j counts by its bytes", async (type, body, other) => {
    await post(handler, typed(type, body));
    expect(isReplay(await post(handler, typed(type, Buffer.from(body))))).toBe(true);
    expect((await post(handler, typed(type, other))).statusCode).toBe(409);
  });

  test("compressed JSON reaches the handler, and counts by its bytes", async () => {
    const compressed = (text) => post(handler, { key, body: gzipSync(text), headers: { "Content-Encoding": "gzip" } });
    expect((await compressed("[1]")).statusCode).toBe(201);
    expect(isReplay(await compressed("[1]"))).toBe(true);
    expect((await compressed("[2]")).statusCode).toBe(409);
  });

  test("a multipart form is the same under a new boundary, and not with another file", async () => {
    async function upload(file) {
      const form = new FormData();
      form.set("file", new Blob([Buffer.from(file)]), "a.bin");
      const encoded = new Response(form);
      return post(handler, typed(encoded.headers.get("content-type"), Buffer.from(await encoded.arrayBuffer())));
    }
    await upload([0xff]);
    expect(isReplay(await upload([0xff]))).toBe(true);
    expect((await upload([0xfe])).statusCode).toBe(409);
  });

  test("a schema reads a form's fields, and says so when it was given JSON under that type", async () => {
    const form = idempotent(async (_event, context) => context.idempotency.input, {
      ...options,
      schema: z.object({ n: z.coerce.number(), s: z.string() }),
    });
    expect(bodyOf(await post(form, typed(FORM, '{"n":1,"s":"a"}'))).detail).toContain("Content-Type");
    expect(await post(form, typed(FORM, "n=1&s=a+b"))).toEqual({ n: 1, s: "a b" });
  });

  test.each([
    ["broken JSON", '{"card":"secret",}', /not valid JSON at position 17/],
    ["bytes that are not UTF-8", Buffer.from([0x22, 0xff, 0x22]), /UTF-8/],
    ["129 levels", `${"[".repeat(129)}${"]".repeat(129)}`, /128 levels/],
    ["megabytes of brackets", "[".repeat(5_000_000), /128 levels/],
  ])("%s is a 400 that names the cause, not the content", async (_name, body, detail) => {
    const response = await post(handler, { key, body });
    expect(bodyOf(response)).toMatchObject({
      status: 400,
      code: "invalid_json",
      detail: expect.stringMatching(detail),
    });
    expect(response.body).not.toContain("secret");
  });

  test("the limit on nesting is the same behind a body parser, and brackets in strings do not count", async () => {
    const nested = (levels) => `${"[".repeat(levels)}"\\\\\\"[[["${"]".repeat(levels)}`;
    expect((await post(handler, { key, body: nested(128) })).statusCode).toBe(201);
    const parsed = (levels) => send({ ...httpApiEvent({ key, path: "/orders" }), body: JSON.parse(nested(levels)) });
    expect(isReplay(await parsed(128))).toBe(true);
    expect((await parsed(129)).statusCode).toBe(400);
    expect((await parsed(50_000)).statusCode).toBe(400);
  });
});

test.each([
  [{ authorizer: { jwt: { claims: { iss: "https://a|b", sub: "c" } } } }, "jwt|https://a%7Cb|c"],
  [{ authorizer: { claims: { iss: "https://a", sub: "b|c" } } }, "jwt|https://a|b|c"],
  [{ authorizer: { principalId: "c" }, identity: { apiKeyId: "k" } }, "lambda||c"],
  [{ authorizer: { lambda: { sub: "c" } } }, "lambda||c"],
  [{ authorizer: { principalId: "c", claims: '{"sub":"c"}' } }, "lambda||c"],
  [{ authorizer: { principalId: 7 } }, "lambda||7"],
  [{ authorizer: { claims: '{"sub":"c"}' } }, undefined],
  [{ authorizer: { lambda: { sub: { id: "c" } } } }, undefined],
  [
    { authorizer: { iam: { userArn: "arn:role", cognitoIdentity: { identityPoolId: "p", identityId: "c" } } } },
    "cognito|p|c",
  ],
  [{ authorizer: { iam: { userArn: "arn:c" } } }, "iam||arn:c"],
  [{ identity: { userArn: null, apiKeyId: "c" } }, "apikey||c"],
  [{ authorizer: { jwt: { claims: { iss: "https://a" } } } }, undefined],
  [{ authorizer: { lambda: { role: "admin" } } }, undefined],
])("the caller of %j is %s", (requestContext, identity) => {
  expect(callerIdentity({ requestContext })).toBe(identity);
});
