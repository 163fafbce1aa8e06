import { randomUUID } from "node:crypto";
import { Hono } from "hono";
import { setCookie } from "hono/cookie";
import { HTTPException } from "hono/http-exception";
import { currentRequest } from "lambda-idempotency-kit";
import { idempotency, stream } from "lambda-idempotency-kit/hono";
import { expect, test } from "vitest";
import { setUpKit } from "../support/kit.ts";

const kit = await setUpKit();
const protect = () => idempotency({ ...kit.options, tenant: (c) => c.get("user") });
const stage = (write = {}, options = {}) =>
  currentRequest().put(
    { TableName: kit.ordersTable, Item: { id: randomUUID(), key: currentRequest().key }, ...write },
    options,
  );

function setUp() {
  const key = randomUUID();
  const app = new Hono().use(async (c, next) => {
    if (c.req.header("user") === "nobody") throw new HTTPException(401);
    c.set("user", c.req.header("user") ?? "alice");
    await next();
  });
  app.onError((error, c) => c.text(error.message, error.status ?? 500));
  const send = (path = "/", { body = "{}", headers = {} } = {}) =>
    app.request(path, { method: "POST", body, headers: { "Idempotency-Key": key, ...headers } });
  return { app, send, key };
}

const isReplay = (response) => response.headers.has("idempotent-replayed");

test("the app's login names the tenant, and runs before a replay", async () => {
  const { app, send } = setUp();
  app.post("/", protect(), (c) => c.text(c.var.idempotency.tenant));
  expect(await (await send()).text()).toBe("alice");
  expect(await (await send("/", { headers: { user: "bob" } })).text()).toBe("bob");
  expect((await send("/", { headers: { user: "nobody" } })).status).toBe(401);
});

test("what outer middleware sets is not stored, and is new on a replay", async () => {
  const { app, send, key } = setUp();
  let visits = 0;
  app.use(async (c, next) => {
    c.header("X-Request-Id", `request-${++visits}`);
    setCookie(c, "session", `secret-${visits}`);
    await next();
  });
  app.post("/", protect(), (c) => {
    setCookie(c, "cart", "empty");
    return c.json({});
  });
  for (const visit of [1, 2]) {
    const { headers } = await send();
    expect(headers.get("x-request-id")).toBe(`request-${visit}`);
    // The handler's own cookie goes to the first caller alone.
    const own = visit === 1 ? ["cart=empty; Path=/"] : [];
    expect(headers.getSetCookie()).toEqual([`session=secret-${visit}; Path=/`, ...own]);
  }
  expect(JSON.stringify(await kit.recordsFor(key))).not.toMatch(/secret-|request-1|cart=/);
});

test("mounted apps and wildcards keep their paths apart", async () => {
  const { app, send, key } = setUp();
  const orders = new Hono().post("/orders", protect(), (c) => c.text(c.req.path));
  app.route("/shops/:shop", orders);
  app.use("/admin/*", protect()).post("/admin/:action", (c) => c.text(c.req.path));
  for (const path of ["/shops/1/orders", "/shops/2/orders", "/admin/open", "/admin/close"])
    expect(await (await send(path)).text()).toBe(path);
  expect(isReplay(await send("/shops/%31/orders"))).toBe(true);
  const operations = (await kit.recordsFor(key)).map(({ operation }) => operation);
  expect(new Set(operations)).toEqual(new Set(["POST /shops/:shop/orders", "POST /admin/*"]));
});

test("a streamed response commits at its end, with what the stream staged", async () => {
  const { app, send, key } = setUp();
  app.post("/", protect(), (c) =>
    stream(c, async (out) => {
      await out.write("one ");
      await out.sleep(5);
      stage();
      await out.write("two");
    }),
  );
  expect([await (await send()).text(), await (await send()).text()]).toEqual(["one two", "one two"]);
  expect(await kit.ordersFor(key)).toHaveLength(1);
});

test.each([
  ["a stream that breaks", () => new Response(new ReadableStream({ pull: (out) => out.error(new Error("broken")) }))],
  ["no response", () => undefined],
])("%s commits nothing", async (_what, respond) => {
  const { app, send, key } = setUp();
  app.post("/", protect(), () => stage() ?? respond());
  expect((await send()).status).toBe(500);
  expect(await kit.ordersFor(key)).toEqual([]);
  expect(await kit.recordsFor(key)).toMatchObject([{ status: "failed" }]);
});

test("a response with immutable headers is replayed", async () => {
  const { app, send } = setUp();
  app.post("/", protect(), () => Response.redirect("https://shop.example/thanks", 303));
  await send();
  expect((await send()).headers.get("location")).toBe("https://shop.example/thanks");
});

test("`onConditionFailed` can be a response of Hono's", async () => {
  const { app, send } = setUp();
  app.post("/", protect(), (c) => {
    stage({ ConditionExpression: "attribute_exists(id)" }, { onConditionFailed: c.json({ code: "sold_out" }, 409) });
    return c.json({}, 201);
  });
  for (const response of [await send(), await send()])
    expect({ status: response.status, body: await response.json() }).toEqual({
      status: 409,
      body: { code: "sold_out" },
    });
});

function upload(text) {
  const body = new FormData();
  body.set("file", new File([text], "a.txt"));
  return { body };
}

test.each([
  ["not read before", () => {}, (c) => c.req.raw.formData().then(Object.fromEntries)],
  ["read by a validator", (c) => c.req.parseBody(), (c) => c.req.parseBody()],
])("an upload that was %s counts by its files", async (_what, before, read) => {
  const { app, send } = setUp();
  app.use(async (c, next) => {
    await before(c);
    await next();
  });
  app.post("/", protect(), async (c) => c.text(await (await read(c)).file.text()));
  expect(await (await send("/", upload("one"))).text()).toBe("one");
  expect(isReplay(await send("/", upload("one")))).toBe(true);
  expect((await send("/", upload("two"))).status).toBe(409);
});

test("JSON that a validator has read keeps its exact numbers", async () => {
  const { app, send } = setUp();
  app.post(
    "/",
    (c, next) => c.req.json().then(next),
    protect(),
    (c) => c.body(null, 204),
  );
  const headers = { "content-type": "application/json" };
  expect((await send("/", { headers, body: "[9007199254740993]" })).status).toBe(204);
  expect((await send("/", { headers, body: "[9007199254740992]" })).status).toBe(409);
});

test.each([
  ["a body that is gone", (c, next) => c.req.raw.text().then(next), /Put `idempotency\(\)` before/],
  ["a second layer", protect(), /Two layers/],
])("%s is refused with the cure", async (_what, before, cure) => {
  const { app, send } = setUp();
  app.post("/", before, protect(), (c) => c.text("ran"));
  expect(await (await send()).text()).toMatch(cure);
});

test("where Hono kept only parsed JSON, a rounded number is refused", async () => {
  const { app, send } = setUp();
  app.use((c, next) => {
    c.req.bodyCache.json = c.req.raw.json();
    return next();
  });
  app.post("/", protect(), (c) => c.body(null, 204));
  expect((await send("/", { body: "[9007199254740993]" })).status).toBe(400);
  expect((await send("/", { body: "[1]" })).status).toBe(204);
});
