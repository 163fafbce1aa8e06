// The released code stores each key. Today's code, after the step that CHANGELOG.md gives, must find it.
import { randomUUID } from "node:crypto";
import * as today from "lambda-idempotency-kit";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, test, vi } from "vitest";
import { kinesisText, s3Record } from "../support/batches.ts";
import { onBus, sqsRecord } from "../support/events.ts";
import { setUpKit } from "../support/kit.ts";
import { loadRelease, RELEASES } from "../support/releases.ts";

const { options } = await setUpKit();
const FUNCTION_NAME = "billing";
const NAMED = { operation: FUNCTION_NAME };
const ONE_CALLER = { tenant: today.callerIdentity };
const arn = "arn:aws:sts::111122223333:assumed-role/OriginAccessControlRole/EdgeCredentialsProxy+CGK51";

function calledBy(id, requestContext) {
  const event = httpApiEvent({ key: id, body: { a: 1 }, user: null });
  return { ...event, requestContext: { ...event.requestContext, ...requestContext } };
}
const resolver = (id, identity) => ({
  arguments: { id },
  identity,
  info: { parentTypeName: "Mutation", fieldName: "order" },
});
const byArgument = { key: (event) => event.arguments.id };
const webhook = (more) => ({ way: "idempotentWebhook", before: { verify: (body) => JSON.parse(body).id }, ...more });
const batch = (recordOf, more?) => ({
  way: "idempotentBatch",
  event: (id) => ({ Records: [recordOf(id)] }),
  step: NAMED,
  ...more,
});

/** `before` has the options of the old program, and `step` what the upgrade changes. */
const SET_UPS = {
  "a JWT's user": { event: (id) => httpApiEvent({ key: id, body: { a: 1 } }) },
  "a JWT's user in an organisation": {
    event: (id) => calledBy(id, { authorizer: { jwt: { claims: { sub: "a", org_id: "o" } } } }),
  },
  "an explicit tenant and operation": {
    event: (id) => calledBy(id, {}),
    before: { tenant: () => "shop", operation: "orders" },
  },
  "a Lambda authorizer": {
    event: (id) => calledBy(id, { authorizer: { principalId: "a", userId: "b" } }),
    step: ONE_CALLER,
  },
  "an OAuth client": {
    event: (id) => calledBy(id, { authorizer: { jwt: { claims: { sub: "a", client_id: "a" } } } }),
    step: ONE_CALLER,
  },
  "an API key": { event: (id) => calledBy(id, { identity: { apiKeyId: "a" } }), step: ONE_CALLER },
  CloudFront: { event: (id) => calledBy(id, { authorizer: { iam: { userArn: arn } } }), step: ONE_CALLER },
  "AppSync with a user": { event: (id) => resolver(id, { sub: "a", issuer: "i" }), before: byArgument },
  "AppSync with no authorizer": { event: (id) => resolver(id, null), before: byArgument, step: ONE_CALLER },
  "AppSync with a fingerprint of its arguments": {
    event: (id) => ({
      ...resolver(id, { sub: "a", issuer: "i" }),
      request: { headers: { "x-amzn-trace-id": randomUUID() } },
    }),
    before: { ...byArgument, fingerprint: (event) => event.arguments },
    step: { fingerprint: (args) => args },
  },
  "a WebSocket": {
    event: (id) => ({ requestContext: { routeKey: "buy", connectionId: "c" }, body: id }),
    before: { key: (event) => event.body },
    step: { ...NAMED, ...ONE_CALLER },
  },
  "VPC Lattice": {
    event: (id) => ({
      method: "POST",
      path: "/orders",
      headers: { id },
      body: "{}",
      requestContext: { serviceArn: "s", identity: { principal: "arn:a" } },
    }),
    before: { key: (event) => event.headers.id },
    step: ONE_CALLER,
  },
  "an EventBridge event with a tracer's member": {
    event: (id) => ({ ...onBus({ _datadog: 1 }, "Paid"), id }),
    step: NAMED,
  },
  "a parsed SNS notification": {
    event: (id) => ({ Records: [{ Sns: { TopicArn: "t", MessageId: id, Message: { id } } }] }),
    before: { key: (event) => event.Records[0].Sns.Message.id },
    step: NAMED,
  },
  "a job with a large number in its key": {
    event: (id) => httpApiEvent({ body: `{"id":"${id}","n":9007199254740993}` }),
    before: { key: (_event, { id, n }) => `${id} ${n}` },
  },
  "a whole SQS event of one message": {
    event: (id) => ({ Records: [{ ...sqsRecord({ id }), messageAttributes: { traceparent: { stringValue: "a" } } }] }),
    before: { key: (event) => JSON.parse(event.Records[0].body).id },
    step: NAMED,
  },
  "an SQS message": batch((messageId) => ({
    ...sqsRecord({}),
    messageId,
    messageAttributes: { type: { stringValue: "a" } },
  })),
  "a Kinesis record": batch((id) => kinesisText("{}", "stream", id)),
  "an S3 notification in SQS": batch((messageId) => ({
    ...sqsRecord({ Records: [s3Record({ key: messageId })] }),
    messageId,
  })),
  "a webhook on a route": webhook({ event: (id) => httpApiEvent({ path: "/hooks", body: { id }, user: null }) }),
  "a webhook on a function URL, with a query": webhook({
    event: (id) => ({ ...httpApiEvent({ path: "/hooks?from=shop", body: { id }, user: null }), routeKey: "$default" }),
  }),
  "a webhook with an operation and a key": webhook({
    event: (id) => httpApiEvent({ path: "/hooks?from=shop", body: { id }, user: null }),
    before: { verify: (body) => JSON.parse(body).id, operation: "hooks", key: (_event, { id }) => `hook ${id}` },
  }),
  "a user under Lambda's tenant isolation": { event: (id) => httpApiEvent({ key: id }), tenantId: "blue" },
  "an event under Lambda's tenant isolation": {
    event: (id) => ({ ...onBus({}, "Paid"), id }),
    step: NAMED,
    tenantId: "blue",
  },
};

describe.each(RELEASES)("a key that %s stored", (commit) => {
  test.each(Object.entries(SET_UPS))(
    "is replayed for %s",
    async (_name, { way = "idempotent", event, before, step, tenantId }) => {
      const id = randomUUID();
      const work = vi.fn(async () => ({ statusCode: 201, body: id }));
      const deliver = (kit, more) =>
        kit[way](work, { ...options, ...before, ...more })(event(id), {
          ...lambdaContext({ functionName: FUNCTION_NAME }),
          tenantId,
        });
      const first = await deliver(await loadRelease(commit));
      expect(work).toHaveBeenCalledOnce();
      expect(await deliver(today, step)).toMatchObject(first);
      expect(work).toHaveBeenCalledOnce();
    },
  );

  test("with no caller, under Lambda's tenant isolation, is neither run again nor replayed to a tenant", async () => {
    const [id, work] = [randomUUID(), vi.fn()];
    const deliver = (kit, tenantId) =>
      kit.idempotent(work, { ...options, ...NAMED, key: () => id })({}, { ...lambdaContext(), tenantId });
    await deliver(await loadRelease(commit), "blue");
    await expect(deliver(today, "green")).rejects.toThrow("Lambda's tenant");
    expect(work).toHaveBeenCalledOnce();
  });

  test("with a cookie is replayed without it", async () => {
    const event = httpApiEvent({ key: randomUUID() });
    const work = () => ({ statusCode: 201, cookies: ["session=s3cret"] });
    await (await loadRelease(commit)).idempotent(work, options)(event, lambdaContext());
    expect(await today.idempotent(work, options)(event, lambdaContext())).toEqual({
      statusCode: 201,
      headers: { "Idempotent-Replayed": "true" },
    });
  });

  test("with an open step under a bare SQS message id is finished by its redelivery", async () => {
    const [event, run] = [{ Records: [sqsRecord({})] }, vi.fn(() => Promise.reject(new Error("lost")))];
    const work = (_record, { idempotency: once }) => once.step("charge", { run, recover: () => ({ done: 1 }) });
    const deliver = (kit) => kit.idempotentBatch(work, { ...options, ...NAMED, onError() {} })(event, lambdaContext());
    expect((await deliver(await loadRelease(commit))).batchItemFailures).toHaveLength(1);
    expect((await deliver(today)).batchItemFailures).toEqual([]);
    expect(run).toHaveBeenCalledOnce();
  });
});
