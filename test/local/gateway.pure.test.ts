import { startGateway } from "lambda-idempotency-kit/local";
import { expect, onTestFinished, test, vi } from "vitest";

async function serve(routes, options = {}) {
  const { url, stop } = await startGateway(routes, { print() {}, ...options });
  onTestFinished(stop);
  return (path, init = {}) => fetch(url + path, { ...init, headers: { Authorization: "Bearer ann", ...init.headers } });
}
const echo = (event) => ({ statusCode: 200, body: JSON.stringify(event) });

test.each([
  ["GET", "/orders/new", "GET /orders/new"],
  ["GET", "/orders/7?a=/b", "GET /orders/{id}"],
  ["PUT", "/orders/7", "ANY /orders/{id}"],
  ["GET", "/orders/7/items/1", "ANY /orders/{rest+}"],
  ["GET", "/other", "ANY /{proxy+}"],
])("%s %s goes to %s, whatever the order of the routes", async (method, path, expected) => {
  const keys = ["ANY /{proxy+}", "ANY /orders/{rest+}", "ANY /orders/{id}", "GET /orders/{id}", "GET /orders/new"];
  for (const ordered of [keys, keys.toReversed()]) {
    const send = await serve(Object.fromEntries(ordered.map((key) => [key, () => key])));
    expect(await (await send(path, { method })).text()).toBe(expected);
  }
});

test("an HTTP API's event has the caller, scopes, parameters, cookies and bytes", async () => {
  const send = await serve({ "POST /files/{name}": echo });
  const headers = { Authorization: "Bearer sam a/b c", Cookie: "x=1; y=2" };
  const response = await send("/files/a%20b?v=1&v=2", { method: "POST", headers, body: Buffer.from([255]) });
  expect(await response.json()).toMatchObject({
    requestContext: { authorizer: { jwt: { claims: { sub: "sam", scope: "a/b c" }, scopes: ["a/b", "c"] } } },
    pathParameters: { name: "a b" },
    queryStringParameters: { v: "1,2" },
    cookies: ["x=1", "y=2"],
    body: "/w==",
    isBase64Encoded: true,
  });
});

test("a REST API's event has its own shape", async () => {
  const send = await serve({ "GET /files/{name}": echo }, { api: "rest" });
  expect(await (await send("/files/a", { headers: { "X-One": "1" } })).json()).toMatchObject({
    resource: "/files/{name}",
    multiValueHeaders: { "x-one": ["1"] },
    requestContext: { authorizer: { claims: { sub: "ann" } } },
  });
});

test("only an open route is served without a token", async () => {
  const send = await serve({ "GET /mine": echo, "GET /open": { handler: echo, isOpen: true } });
  const headers = { Authorization: "" };
  expect((await send("/mine", { headers })).status).toBe(401);
  expect((await (await send("/open", { headers })).json()).requestContext.authorizer).toBeUndefined();
});

test("a result with no status is a 200 of JSON, and cookies and bytes are sent", async () => {
  const bytes = { statusCode: 201, cookies: ["a=1", "b=2"], body: "/w==", isBase64Encoded: true };
  const send = await serve({ "GET /plain": () => ({ n: 1 }), "GET /bytes": () => bytes });
  expect(await (await send("/plain")).json()).toEqual({ n: 1 });
  const response = await send("/bytes");
  expect(response.headers.getSetCookie()).toEqual(["a=1", "b=2"]);
  expect([...new Uint8Array(await response.arrayBuffer())]).toEqual([255]);
});

test.each([
  ["throws", () => Promise.reject(new Error("secret"))],
  ["outlasts its timeout", { handler: () => new Promise(() => {}), timeoutSeconds: 0.01 }],
  ["gives an object as its body", () => ({ statusCode: 200, body: {} })],
  ["gives a status that is none", () => ({ statusCode: 20 })],
  ["gives a header with a line break", () => ({ statusCode: 200, headers: { A: "1", B: "x\ny" } })],
])("a handler that %s is a 500, with the reason on the console alone", async (_what, handler) => {
  const complaint = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => complaint.mockRestore());
  const response = await (await serve({ "GET /a": handler }))("/a");
  expect(response.status).toBe(500);
  expect(await response.json()).toEqual({ message: "Internal Server Error" });
  expect(complaint).toHaveBeenCalledOnce();
});
