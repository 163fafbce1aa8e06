// The other side of marks: a true retry is never refused, and a sound set-up gets no warning.
import middy from "@middy/core";
import { idempotentWebhook } from "lambda-idempotency-kit";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, test, vi } from "vitest";
import { cloudEvent, failedIds, onBus, sqsRecord } from "../../support/events.ts";
import { bodyOf, isReplay, post } from "../../support/kit.ts";
import { setUpWatchedKit } from "../../support/watching.ts";

const { options, wrap, now, warnings } = await setUpWatchedKit();

function authorized(authorizer) {
  const event = httpApiEvent({ key: now.key, body: {}, user: null });
  return wrap()({ ...event, requestContext: { ...event.requestContext, authorizer } }, lambdaContext());
}

describe("a retry with a fresh token is replayed", () => {
  test.each([
    ["its role in the organisation", (n) => ({ jwt: { claims: { sub: "a", org_id: "o", org_role: `role ${n}` } } })],
    ["its list of organisations", (n) => ({ jwt: { claims: { sub: "a", organizations: `[${n}]` } } })],
    ["the whole token, as text", (exp) => ({ principalId: "a", user: JSON.stringify({ sub: "a", exp }) })],
    ["the user's profile", (lastSeen) => ({ lambda: { principalId: "a", user: { id: "a", lastSeen } } })],
    ["the address of a user who has an id", (n) => ({ principalId: "a", userId: "a", email: `${n}@example.com` })],
    ["a flag", (n) => ({ principalId: "a", isNewUser: `${n === 1}` })],
  ])("although %s has changed", async (_what, authorizerOf) => {
    await authorized(authorizerOf(1));
    expect(isReplay(await authorized(authorizerOf(2)))).toBe(true);
    expect(warnings()).toEqual([]);
  });

  test("but another user's token, as text, is not", async () => {
    const as = (sub) => authorized({ principalId: "app", user: JSON.stringify({ sub, exp: 1 }) });
    await as("ani");
    expect(bodyOf(await as("budi")).detail).toContain("`tenant`");
  });

  test.each([
    [{ sub: "ani" }, 0],
    [{ who: "ani" }, 1],
  ])("by AppSync, for the resolver context %j", async (named, warned) => {
    const work = vi.fn();
    const handler = wrap(work);
    for (const exp of [1, 2]) {
      const identity = { resolverContext: { ...named, exp, requestId: `${exp}` } };
      const request = { headers: { "idempotency-key": now.key } };
      const info = { parentTypeName: "Mutation", fieldName: "order" };
      await handler({ arguments: {}, identity, request, info }, lambdaContext());
    }
    expect(work).toHaveBeenCalledOnce();
    expect(warnings()).toHaveLength(warned);
  });
});

test.each([
  ["a job with an `identity` of its own", { identity: "passport" }],
  ["what a Lambda destination sends", { requestContext: { requestId: "r", condition: "Success" } }],
])("%s has no authorizer to warn of", async (_what, event) => {
  await wrap(async () => {}, { key: () => now.key })(event, lambdaContext());
  expect(warnings()).toEqual([]);
});

describe("a form in Latin-1 that is sent again with another field", () => {
  const form = (body) => ({ key: now.key, headers: { "Content-Type": "application/x-www-form-urlencoded" }, body });

  test("is replayed if `fingerprint` drops that field", async () => {
    const handler = wrap(undefined, { fingerprint: ({ name }) => name });
    await post(handler, form("name=M%FCller&nonce=1"));
    expect(isReplay(await post(handler, form("nonce=2&name=M%fcller")))).toBe(true);
  });

  test("is the same webhook", async () => {
    const handler = idempotentWebhook(async () => {}, { ...options, verify: () => now.key });
    await post(handler, form("name=M%FCller"));
    expect(isReplay(await post(handler, form("name=M%FCller&resend=true&note=%E9")))).toBe(true);
  });
});

describe("after a deploy", () => {
  function deploy() {
    vi.resetModules();
    return import("lambda-idempotency-kit");
  }

  test("that changes a consumer's code, a redelivery is acknowledged with no warning", async () => {
    const event = { Records: [sqsRecord(cloudEvent())] };
    for (const consume of [() => "before", () => "after"]) {
      const { idempotentBatch } = await deploy();
      expect(failedIds(await idempotentBatch(consume, options)(event, lambdaContext()))).toEqual([]);
    }
    expect(warnings()).toEqual([]);
  });

  test.each([
    ["wrapper", (kit, work) => kit.idempotent(async () => work(), options)],
    ["middleware", (kit, work) => middy().use(kit.idempotency(options)).handler(work)],
  ])("that puts one more %s first in a shared bundle, a redelivery is replayed", async (_name, protect) => {
    const [event, work] = [onBus({}, "Paid"), vi.fn()];
    for (const length of [2, 3]) {
      const kit = await deploy();
      const handlers = Array.from({ length }, () => protect(kit, work));
      await handlers.at(-1)(event, lambdaContext());
    }
    expect(work).toHaveBeenCalledOnce();
  });
});
