import { randomUUID } from "node:crypto";
import middy from "@middy/core";
import jsonBodyParser from "@middy/http-json-body-parser";
import { idempotentWebhook } from "lambda-idempotency-kit";
import { httpApiEvent, lambdaContext, restApiEvent } from "lambda-idempotency-kit/testing";
import { Webhook } from "standardwebhooks";
import { beforeEach, expect, test } from "vitest";
import { gate } from "../support/faults.ts";
import { bodyOf, isReplay, setUpKit } from "../support/kit.ts";

const kit = await setUpKit();
const webhook = new Webhook(`whsec_${btoa("a secret for tests")}`);
const ODDLY_SPACED = '{ "type" :\t"thing.happened",\r\n  "name": "Zoë" }\n';

let id: string;
beforeEach(() => {
  id = randomUUID();
});

function verify(body, headers) {
  webhook.verify(body, headers);
  return headers["webhook-id"];
}

function signed(body = ODDLY_SPACED, at = new Date()) {
  const headers = {
    "Webhook-Id": id,
    "Webhook-Timestamp": `${Math.floor(at.getTime() / 1000)}`,
    "Webhook-Signature": webhook.sign(id, at, body),
  };
  return { user: null, body, headers };
}

const receiver = (handler = kit.createOrder, options = {}) =>
  idempotentWebhook(handler, { ...kit.options, operation: "inbox", verify, ...options });
const receive = (request, handler = receiver()) => handler(httpApiEvent(request), lambdaContext());

test("a webhook is verified on its raw bytes, from any gateway, and has one effect for its id", async () => {
  expect((await receive(signed())).statusCode).toBe(201);
  const again = [
    await receive(signed(Buffer.from(ODDLY_SPACED))),
    await receive(signed('{"type":"thing.happened","pending_webhooks":2}')),
    await receiver()({ ...restApiEvent(signed()), requestContext: {} }, lambdaContext()),
  ];
  expect(again.map(isReplay)).toEqual([true, true, true]);
  expect(await kit.ordersFor(id)).toHaveLength(1);
});

test("the verified id alone decides, whatever the route, path or query", async () => {
  const at = (members) => receiver()({ ...httpApiEvent(signed()), ...members }, lambdaContext());
  const answers = [
    await at({ routeKey: "$default", rawPath: "/a" }),
    await at({ routeKey: "$default", rawPath: "/b" }),
    await at({ routeKey: "POST /other", rawQueryString: "again=1" }),
  ];
  expect(answers.map(isReplay)).toEqual([false, true, true]);
  expect(() => receiver(kit.createOrder, { key: randomUUID })).toThrow("`earlierKey`");
});

test.each([
  ["another account's path", (shop) => httpApiEvent({ ...signed(), path: `/hooks/${shop}`, route: "/hooks/{shop}" })],
  [
    "another stage",
    (stage) => ({ ...httpApiEvent(signed()), requestContext: { ...httpApiEvent().requestContext, stage } }),
  ],
])("one id at %s may be another event, so it is refused", async (_name, eventOf) => {
  await receiver()(eventOf("a"), lambdaContext());
  expect((await receiver()(eventOf("b"), lambdaContext())).statusCode).toBe(409);
  expect(isReplay(await receiver()(eventOf("a"), lambdaContext()))).toBe(true);
});

test("a changed, stale or unsigned webhook gets 401: it reserves no key and sees no replay", async () => {
  const forged = [
    { ...signed(), body: JSON.stringify(JSON.parse(ODDLY_SPACED)) },
    signed(ODDLY_SPACED, new Date(Date.now() - 600_000)),
    { ...signed(), headers: { "Webhook-Id": id } },
  ];
  for (const request of forged) expect(bodyOf(await receive(request))).toMatchObject({ status: 401 });
  expect(await kit.recordsFor(id)).toEqual([]);
  await receive(signed());
  expect(bodyOf(await receive(forged[0])).code).toBe("invalid_signature");
});

test("nothing gets past a `verify` that gives no id, nor by another method", async () => {
  const verifying = (result) => receiver(kit.createOrder, { verify: async () => result });
  expect((await receive(signed(), verifying(false))).statusCode).toBe(401);
  expect((await receive(signed(), verifying(undefined))).statusCode).toBe(401);
  await expect(receive(signed(), verifying(true))).rejects.toThrow(/the event's id/);
  for (const method of ["GET", "PUT", "PATCH", "DELETE"]) {
    expect((await receive({ ...signed(), method })).statusCode).toBe(405);
  }
  expect(() => receiver(kit.createOrder, { verify: undefined })).toThrow(/`verify`/);
});

test("behind the JSON body parser, a set-up error says that the raw bytes are gone", async () => {
  await expect(receive(signed(), middy().use(jsonBodyParser()).handler(receiver()))).rejects.toThrow(/body parser/);
});

test("a delivery is not acknowledged while the first still runs", async () => {
  const door = gate();
  const first = receive(signed(), receiver(door.pass));
  await door.reached;
  expect((await receive(signed())).statusCode).toBe(409);
  door.open();
  expect((await first).statusCode).toBe(204);
});
