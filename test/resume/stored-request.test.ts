import { randomBytes } from "node:crypto";
import { gzipSync, inflateRawSync } from "node:zlib";
import middy from "@middy/core";
import headerNormalizer from "@middy/http-header-normalizer";
import jsonBodyParser from "@middy/http-json-body-parser";
import { idempotent, idempotentBatch, idempotentWebhook } from "lambda-idempotency-kit";
import { httpApiEvent, restApiEvent } from "lambda-idempotency-kit/testing";
import { describe, expect, test } from "vitest";
import { bodyOf, passTime, scan } from "../support/kit.ts";
import { MINUTE, setUpWallet } from "./wallet.ts";

const SECRET = "s3cr3t";
const headers = { Authorization: `Bearer ${SECRET}`, Cookie: `id=${SECRET}`, "X-Anything": SECRET };
const query = ["access_token", "api-key", "X-Amz-Signature", "X-Amz-Credential", "sig", "key", "code"]
  .map((name) => `${name}=${SECRET}`)
  .join("&");
const http = {
  path: `/wallets/w1/top-ups?coupon=A&${query}`,
  route: "/wallets/{code}/top-ups",
  key: "k",
  headers,
  body: { token: "tok_visa" },
};
const authorizer = { jwt: { claims: { iss: "i", sub: "alice", email: SECRET } }, lambda: { session: SECRET } };

function behindAuthorizer(event) {
  Object.assign(event.requestContext, { authorizer, identity: { apiKey: SECRET, accessKey: SECRET } });
  return { ...event, cookies: [SECRET], stageVariables: { db: SECRET }, rawHeaders: headers, user: SECRET };
}

const sqs = (body) => ({
  Records: [
    {
      messageId: "k",
      receiptHandle: SECRET,
      body,
      attributes: {},
      messageAttributes: { Authorization: { stringValue: SECRET }, region: { stringValue: "eu" } },
      eventSource: "aws:sqs",
    },
  ],
});
const sns = {
  TopicArn: "t",
  MessageId: "k",
  Message: '{"token":"tok_visa"}',
  Signature: SECRET,
  UnsubscribeUrl: `https://sns.example/${SECRET}`,
};
const PAYLOAD = '{"token":"tok_visa"}';
const base64 = (text) => Buffer.from(text).toString("base64");
const kinesis = (data) => ({ Records: [{ eventID: "k", kinesis: { data, sequenceNumber: "1" } }] });
const kafka = { topic: "t", partition: 0, offset: 1, timestamp: 1, value: base64(PAYLOAD), headers: [{ a: SECRET }] };
const lattice = {
  version: "2.0",
  method: "POST",
  path: `/top-ups?token=${SECRET}`,
  headers: { "idempotency-key": ["k"], authorization: [SECRET] },
  requestContext: { serviceArn: "s", identity: { principal: SECRET } },
  body: PAYLOAD,
};
const byId = { key: () => "k" };
const verify = (_body, { "x-anything": signature }) => signature === SECRET && "k";
const webhook = (handler, options) => idempotentWebhook(handler, { ...options, verify });

/** Cuts the event off after its charge, and resumes it. Gives what the table held in between, and the resumed event. */
async function resumed(event, options = {}, wrap = idempotent) {
  const wallet = await setUpWallet(options);
  const handler = wrap(wallet.topUp, { ...wallet.options, ...(wrap === idempotentBatch && { onError() {} }) });
  await wallet.cutOff("after", event, handler);
  const [{ request, ...record }] = await scan(wallet.local, wallet.local.table);
  const stored = `${JSON.stringify(record)}${inflateRawSync(request)}`;
  passTime(3 * MINUTE);
  const run = await wallet.resume([handler]);
  return { wallet, handler, stored, run, key: record.key, seen: wallet.events[1] };
}

describe("no credential is stored, and the request finishes with its payload", () => {
  const alb = {
    httpMethod: "POST",
    path: "/top-ups",
    multiValueHeaders: { "idempotency-key": ["k"], authorization: [SECRET] },
    multiValueQueryStringParameters: { "access%5Ftoken": [SECRET] },
    requestContext: { elb: { targetGroupArn: "t" } },
    body: '{"token":"tok_visa"}',
  };
  test.for([
    ["an HTTP API", behindAuthorizer(httpApiEvent(http))],
    ["a REST API", behindAuthorizer(restApiEvent(http))],
    ["a load balancer", alb, { tenant: () => "t" }],
    ["a webhook", httpApiEvent({ ...http, user: null }), {}, webhook],
    ["a queue", sqs('{"token":"tok_visa"}'), byId, idempotentBatch],
    ["VPC Lattice", lattice, { tenant: () => "t" }],
    ["Kinesis", kinesis(base64(PAYLOAD)), {}, idempotentBatch],
    ["Kinesis, decoded by a middleware", kinesis(JSON.parse(PAYLOAD)), {}, idempotentBatch],
    ["Kafka", { eventSource: "aws:kafka", eventSourceArn: "c", records: { "t-0": [kafka] } }, {}, idempotentBatch],
    ["a pipe", [{ eventSource: "aws:kinesis", eventID: "k", data: base64(PAYLOAD) }], {}, idempotentBatch],
    ["SNS", { Records: [{ Sns: sns }] }],
    ["EventBridge", { id: "k", "detail-type": "t", detail: { token: "tok_visa" } }],
  ])("from %s", async ([, event, options, wrap]) => {
    const { wallet, handler, stored, run, key } = await resumed(event, options, wrap);
    expect(stored).not.toContain(SECRET);
    expect(run).toMatchObject({ finished: 1 });
    await wallet.send(event, handler);
    expect(await wallet.account(key)).toMatchObject({ credits: 1, input: { token: "tok_visa" } });
    expect(wallet.events).toHaveLength(2);
  });

  test.for([
    [
      "AppSync",
      {
        arguments: { a: 1 },
        identity: { sub: "u", issuer: "i", claims: { x: SECRET } },
        request: { headers },
        info: { fieldName: "topUp", parentTypeName: "Mutation" },
      },
    ],
    [
      "a WebSocket",
      { body: "{}", headers, requestContext: { connectionId: "c", authorizer, identity: { apiKey: SECRET } } },
    ],
  ])("from %s", async ([, event]) => {
    // A WebSocket's input is its whole event, which the wallet would copy into its account.
    const { stored, run } = await resumed(event, { ...byId, tenant: () => "t", copiesInput: false });
    expect(stored).not.toContain(SECRET);
    expect(run).toMatchObject({ finished: 1 });
  });
});

describe("a resumed handler gets", () => {
  test("the method, route, path, query, content type, body, and the headers that it names", async () => {
    const event = httpApiEvent({
      ...http,
      path: "/wallets/w1/top-ups?a=1&a=2",
      headers: { ...headers, "X-Locale": "id" },
    });
    const { seen } = await resumed(event, { resumable: { headers: ["X-LOCALE"] } });
    for (const name of ["routeKey", "rawPath", "rawQueryString", "queryStringParameters", "pathParameters", "body"])
      expect(seen[name], name).toEqual(event[name]);
    expect([seen.headers["content-type"], seen.headers["x-locale"]]).toEqual(["application/json", "id"]);
    expect(seen.requestContext.http.method).toBe("POST");
  });

  test.for([
    ["a number that JavaScript rounds", { body: '{"n":9007199254740993}' }],
    ["compressed bytes", { body: gzipSync("{}"), headers: { "Content-Encoding": "gzip" } }],
    ["a form", { body: "token=1&b=%C3%A9", headers: { "Content-Type": "application/x-www-form-urlencoded" } }],
    ["no body", { body: undefined }],
  ])("%s as it was sent", async ([, request]) => {
    const event = httpApiEvent({ key: "k", ...request });
    const { run, seen } = await resumed(event, { copiesInput: false });
    expect({ finished: run.finished, body: seen.body }).toEqual({ finished: 1, body: event.body });
  });

  test("the event as it arrived, whatever the first run did to it", async () => {
    const inner = (handler, options) => idempotent(middy(handler).use(jsonBodyParser()), options);
    const { run, seen } = await resumed(httpApiEvent(http), {}, inner);
    expect({ finished: run.finished, body: seen.body }).toEqual({ finished: 1, body: http.body });
  });

  test("the body that a parser outside the wrapper made", async () => {
    const { run, seen } = await resumed({ ...httpApiEvent(http), body: http.body });
    expect({ finished: run.finished, body: seen.body }).toEqual({ finished: 1, body: http.body });
  });
});

describe("a handler that takes its currency from what was not stored", () => {
  const request = { key: "k", body: {}, headers: { "x-currency": "EUR" } };
  const withCookie = { ...httpApiEvent(request), cookies: ["EUR"] };
  const currencyIn = (headers) => headers["x-currency"];

  async function resumedWith(read, event = withCookie, options = {}, wrap = idempotent) {
    const currencies = [];
    const before = (seen) => void currencies.push(read(seen) ?? "USD");
    const { wallet, run } = await resumed(event, { before, ...options }, wrap);
    return { currencies, finished: run.finished, stopped: (await wallet.record("k")).resumeStopped };
  }

  test.for([
    ["by name", ({ headers }) => currencyIn(headers)],
    ["from a spread", ({ headers }) => currencyIn({ ...headers })],
    ["from its entries", ({ headers }) => currencyIn(Object.fromEntries(Object.entries(headers)))],
    ["from `Headers`", ({ headers }) => new Headers(headers).get("X-Currency")],
    ["after `in`", ({ headers }) => ("x-currency" in headers ? currencyIn(headers) : undefined)],
    ["in any case", ({ headers }) => headers[Object.keys(headers).find((name) => name.toUpperCase() === "X-CURRENCY")]],
    ["from a clone", (event) => currencyIn(structuredClone(event).headers)],
    ["from JSON", (event) => currencyIn(JSON.parse(JSON.stringify(event)).headers)],
    ["from the cookies of a copy", (event) => ({ ...event }).cookies?.[0]],
    [
      "from a copy of `multiValueHeaders`",
      (event) => currencyIn({ ...event.multiValueHeaders })?.[0],
      restApiEvent(request),
    ],
    [
      "from a copy of the query",
      (event) => ({ ...event.queryStringParameters }).code,
      httpApiEvent({ ...request, path: "/?code=EUR" }),
    ],
    [
      "from the raw query of a copy",
      (event) => new URLSearchParams({ ...event }.rawQueryString).get("code"),
      httpApiEvent({ ...request, path: "/?code=EUR" }),
    ],
  ])("is stopped when it reads it %s", async ([, read, event]) => {
    expect(await resumedWith(read, event)).toEqual({
      currencies: ["EUR"],
      finished: 0,
      stopped: expect.stringContaining("withheld"),
    });
  });

  test("is stopped when Middy's normaliser runs inside the kit", async () => {
    const inner = (handler, options) => idempotent(middy(handler).use(headerNormalizer()), options);
    const { currencies, finished } = await resumedWith(({ headers }) => currencyIn(headers), withCookie, {}, inner);
    expect({ currencies, finished }).toEqual({ currencies: ["EUR"], finished: 0 });
  });

  test("is stopped off HTTP too, when it reads the headers of a copy", async () => {
    const event = { headers: { "x-currency": "EUR" } };
    const { currencies, finished } = await resumedWith((seen) => currencyIn({ ...seen }.headers ?? {}), event, byId);
    expect({ currencies, finished }).toEqual({ currencies: ["EUR"], finished: 0 });
  });

  test("finishes with a header that it names, from a copy of the event", async () => {
    const options = { resumable: { headers: ["X-Currency"] } };
    const result = await resumedWith((event) => currencyIn({ ...event }.headers), withCookie, options);
    expect(result).toEqual({ currencies: ["EUR", "EUR"], finished: 1 });
  });

  test.for(["origin", "user-agent", "x-request-id", "x-correlation-id"])(
    "finishes with %s, which is always stored",
    async (name) => {
      const event = httpApiEvent({ ...request, headers: { [name]: "EUR" } });
      expect(await resumedWith(({ headers }) => headers[name], event)).toEqual({
        currencies: ["EUR", "EUR"],
        finished: 1,
      });
    },
  );
});

describe("what only looks like a credential", () => {
  const order = { amount: 5, cardToken: SECRET, receipt: `https://files.example/r?X-Amz-Signature=${SECRET}` };

  test("is not stored, and a handler that needs it alarms rather than go on without", async () => {
    const { wallet, stored, run } = await resumed(order, byId);
    expect(stored).not.toContain(SECRET);
    expect(run).toMatchObject({ finished: 0, stuck: 1 });
    expect((await wallet.record("k")).resumeStopped).toMatch(/^withheld (cardToken|receipt)$/);
  });

  test("alarms even if the handler catches the error", async () => {
    function before(event) {
      try {
        event.queryStringParameters.code;
      } catch {}
    }
    const { wallet, run } = await resumed(httpApiEvent(http), { before });
    expect({ stuck: run.stuck, account: await wallet.account("k") }).toEqual({ stuck: 1 });
  });

  test("is stored when `keep` names it", async () => {
    const { wallet } = await resumed(order, { ...byId, resumable: { keep: ["cardToken", "receipt"] } });
    expect(await wallet.account("k")).toMatchObject({ credits: 1, input: order });
  });
});

describe("off HTTP", () => {
  test("under `onAbandoned`, an abandoned event is thrown, and an abandoned message is reported as failed", async () => {
    const errors = [];
    const wallet = await setUpWallet({ ...byId, resumable: { onAbandoned() {} } });
    const onError = (error) => errors.push(error.code);
    const batch = idempotentBatch(wallet.topUp, { ...wallet.options, operation: "batch", onError });
    await wallet.cutOff("before", { amount: 5 });
    await wallet.cutOff("before", sqs("{}"), batch);
    passTime(3 * MINUTE);
    expect(await wallet.resume([wallet.handler, batch])).toMatchObject({ abandoned: 2 });

    await expect(wallet.send({ amount: 5 })).rejects.toMatchObject({ code: "request_abandoned" });
    expect(await wallet.send(sqs("{}"), batch)).toEqual({ batchItemFailures: [{ itemIdentifier: "k" }] });
    expect({ error: errors.at(-1), charges: wallet.charges }).toEqual({ error: "request_abandoned", charges: [] });
  });
});

test("an abandoned webhook is refused without the 410 that makes a sender drop the endpoint", async () => {
  const wallet = await setUpWallet();
  const handler = idempotentWebhook(wallet.topUp, { ...wallet.options, verify, resumable: { onAbandoned() {} } });
  const event = await wallet.cutOff("before", httpApiEvent(http), handler);
  passTime(3 * MINUTE);
  await wallet.resume([handler]);
  const late = await wallet.send(event, handler);
  expect({ status: late.statusCode, code: bodyOf(late).code }).toEqual({ status: 409, code: "request_abandoned" });
});

describe("what is not stored", () => {
  test("the response to a resumed request that had no key", async () => {
    const after = () => ({ statusCode: 201, body: SECRET });
    const { wallet, key, run } = await resumed(httpApiEvent({ body: {} }), { required: false, after });
    expect(run).toMatchObject({ finished: 1 });
    expect(JSON.stringify(await wallet.record(key))).not.toContain(SECRET);
  });

  test("a request too large for its record is refused before its step runs", async () => {
    const wallet = await setUpWallet({ before: (_, once) => wallet.charge(once).catch(() => ({ statusCode: 200 })) });
    const response = await wallet.send(wallet.request("k", { body: { a: randomBytes(260_000).toString("base64") } }));
    expect({ status: response.statusCode, code: bodyOf(response).code, charges: wallet.charges }).toEqual({
      status: 413,
      code: "request_too_large",
      charges: [],
    });
  });

  test("the largest request leaves room for the largest step result and a large response", async () => {
    const noise = (bytes) => randomBytes(bytes).toString("base64");
    const wallet = await setUpWallet({
      async before(_, once) {
        await wallet.charge(once, "large", { run: () => "x".repeat(99_000) });
        return { statusCode: 201, body: noise(245_000) };
      },
    });
    expect((await wallet.send(wallet.request("k", { body: { a: noise(245_000) } }))).statusCode).toBe(201);
  });

  test.for([
    ["that is not resumable", { resumable: false }],
    ["that began no step", { before: () => ({ statusCode: 503 }) }],
    ["that `afterCrash` need not hold", { before: () => ({ statusCode: 503 }), afterCrash: "hold" }],
  ])("a request %s stores no body, and stays out of the index", async ([, options]) => {
    const wallet = await setUpWallet(options);
    await wallet.cutOff("after", wallet.request("k"));
    const { status, request, openShard } = await wallet.record("k");
    expect({ status, request, openShard }).toEqual({ status: options.afterCrash ? "errored" : "failed" });
  });
});
