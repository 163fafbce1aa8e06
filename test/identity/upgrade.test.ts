// The released code stores each key. Today's code, after the step that CHANGELOG.md gives, must find it.
import { randomUUID } from "node:crypto";
import middy from "@middy/core";
import * as today from "lambda-idempotency-kit";
import { httpApiEvent, lambdaContext, restApiEvent } from "lambda-idempotency-kit/testing";
import { describe, expect, test, vi } from "vitest";
import { kinesisText, s3Record } from "../support/batches.ts";
import { cloudEvent, onBus, sqsRecord } from "../support/events.ts";
import { gate } from "../support/faults.ts";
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

const inOrganisation = (claims) => ({
  event: (id) => calledBy(id, { authorizer: { jwt: { claims: { sub: "a", ...claims } } } }),
});
const notification = (id) => ({
  TopicArn: "t",
  MessageId: id,
  Subject: "paid",
  Message: "{}",
  MessageAttributes: { type: { Value: "a" }, locale: { Value: "id" } },
});
const objectCreated = (id) => ({
  ...onBus({ bucket: { name: "b" }, object: { key: id, sequencer: "0A" } }, "Object Created"),
  source: "aws.s3",
  id,
});

/** `before` has the options of the old program, and `step` what the upgrade changes. `since` is the first release that took it. */
const SET_UPS = {
  "a JWT's user": { event: (id) => httpApiEvent({ key: id, body: { a: 1 } }) },
  "a JWT's user in an organisation": inOrganisation({ org_id: "o" }),
  "a JWT's user whose organisation is empty": inOrganisation({ org_id: "" }),
  "a Cognito user of a REST API": { event: (id) => restApiEvent({ key: id, body: { a: 1 } }) },
  "an identity pool's identity": {
    event: (id) => calledBy(id, { authorizer: null, identity: { cognitoIdentityPoolId: "p", cognitoIdentityId: "a" } }),
  },
  "an IAM role's session": {
    event: (id) => calledBy(id, { authorizer: { iam: { userArn: "arn:aws:sts::1:assumed-role/jobs/session" } } }),
    step: ONE_CALLER,
  },
  "the Middy middleware": { way: "idempotency", event: (id) => httpApiEvent({ key: id, body: { a: 1 } }) },
  "a form and a query that are not UTF-8": {
    event: (key) =>
      httpApiEvent({
        key,
        path: "/orders?a=%E9",
        headers: { "Content-Type": "application/x-www-form-urlencoded" },
        body: "b=%E9",
      }),
    before: { fingerprint: ({ b }) => b },
  },
  "a job": { event: (id) => ({ id }), before: { key: ({ id }) => id }, step: NAMED },
  "an SNS notification": { event: (id) => ({ Records: [{ Sns: notification(id) }] }), step: NAMED },
  "an S3 event on EventBridge": { event: objectCreated, step: NAMED },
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
  "an SQS message whose id is named as its key": batch((messageId) => ({ ...sqsRecord({}), messageId }), {
    step: { ...NAMED, key: ({ messageId }) => messageId },
  }),
  "an SNS notification in SQS": batch((id) => sqsRecord(notification(id))),
  "an outbox event in SQS": batch((id) => sqsRecord(onBus(cloudEvent({ id, tenant: "acme" })))),
  "an event with a large number in SQS": batch((id) =>
    sqsRecord(`{"id":"${id}","detail-type":"Paid","detail":{"n":9007199254740993}}`),
  ),
  "an S3 event on EventBridge in SQS": batch((id) => sqsRecord(objectCreated(id))),
  "an S3 notification in SNS in SQS": batch((id) =>
    sqsRecord({ ...notification(id), Message: JSON.stringify({ Records: [s3Record({ key: id })] }) }),
  ),
  "a DynamoDB stream's record": batch((eventID) => ({
    eventID,
    eventSource: "aws:dynamodb",
    eventName: "INSERT",
    dynamodb: { Keys: { id: { S: "a" } }, SequenceNumber: "1" },
  })),
  "an S3 record": batch((key) => s3Record({ key }), { since: "00b81cb" }),
  "a Kafka record": {
    way: "idempotentBatch",
    event: (topic) => ({
      eventSource: "aws:kafka",
      eventSourceArn: "c",
      records: { p: [{ topic, partition: 0, offset: 1, timestamp: 1, value: btoa("{}"), headers: [{ type: [97] }] }] },
    }),
    step: NAMED,
    since: "00b81cb",
  },
  "a Kinesis record": batch((id) => kinesisText("{}", "stream", id)),
  "an S3 notification in SQS": batch((messageId) => ({
    ...sqsRecord({ Records: [s3Record({ key: messageId })] }),
    messageId,
  })),
  "a webhook on a route": webhook({
    event: (id) => httpApiEvent({ path: "/hooks", body: { id }, user: null }),
    step: { operation: "POST /hooks" },
  }),
  "a webhook on a function URL, with a query": webhook({
    event: (id) => ({ ...httpApiEvent({ path: "/hooks?from=shop", body: { id }, user: null }), routeKey: "$default" }),
    step: { operation: "POST *" },
  }),
  "a webhook with an operation and a key": webhook({
    event: (id) => httpApiEvent({ path: "/hooks?from=shop", body: { id }, user: null }),
    before: { verify: (body) => JSON.parse(body).id, operation: "hooks", key: (_event, { id }) => `hook ${id}` },
    step: { key: undefined, earlierKey: (_event, { id }) => `hook ${id}` },
  }),
  "a user under Lambda's tenant isolation": { event: (id) => httpApiEvent({ key: id }), tenantId: "blue" },
  "an event under Lambda's tenant isolation": {
    event: (id) => ({ ...onBus({}, "Paid"), id }),
    step: NAMED,
    tenantId: "blue",
  },
};

/** Gives a function that sends one request, always the same, to `work` under a release and further options. */
function sender({ way = "idempotent", event, before, tenantId }, work) {
  const id = randomUUID();
  return (kit, more?) => {
    const all = { ...options, ...before, ...more };
    const handler = way === "idempotency" ? middy(work).use(kit.idempotency(all)) : kit[way](work, all);
    return handler(event(id), { ...lambdaContext({ functionName: FUNCTION_NAME }), tenantId });
  };
}

describe.each(RELEASES)("a key that %s stored", (commit) => {
  const setUps = Object.entries(SET_UPS).filter(
    ([, { since = commit }]) => RELEASES.indexOf(since) <= RELEASES.indexOf(commit),
  );

  test.each(setUps)("is replayed for %s", async (_name, setUp) => {
    const work = vi.fn(async () => ({ statusCode: 201, body: randomUUID() }));
    const deliver = sender(setUp, work);
    const first = await deliver(await loadRelease(commit));
    expect(work).toHaveBeenCalledOnce();
    expect(await deliver(today, setUp.step)).toMatchObject(first);
    expect(work).toHaveBeenCalledOnce();
  });

  test.each(setUps)("is not run beside that release's running attempt for %s", async (_name, setUp) => {
    const [door, observe] = [gate(), vi.fn()];
    const work = vi.fn(async () => ({ statusCode: 201 })).mockImplementationOnce(() => door.pass());
    const deliver = sender(setUp, work);
    const first = deliver(await loadRelease(commit), { leaseSeconds: 600 });
    await door.reached;
    const quiet = setUp.way === "idempotentBatch" && { onError() {} };
    await deliver(today, { ...setUp.step, ...quiet, waitMs: 0, observe }).catch(() => {});
    door.open();
    await first;
    expect(observe).toHaveBeenCalledWith(expect.objectContaining({ type: "in_progress" }));
    expect(work).toHaveBeenCalledOnce();
  });

  test.each(setUps.filter(([, { step }]) => step))(
    "is not run again before the step is taken for %s",
    async (_name, setUp) => {
      const work = vi.fn(async () => ({ statusCode: 201 }));
      const deliver = sender(setUp, work);
      await deliver(await loadRelease(commit));
      await (async () => deliver(today))().catch((error) =>
        expect(error.code).toMatch(/^(missing_tenant|invalid_options|invalid_payload)$/),
      );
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

describe("a function's key that the last release stored", async () => {
  const old = await loadRelease(RELEASES.at(-1));
  const protect = (kit, work, step?) =>
    kit.idempotentFunction(work, { ...options, operation: "refund", key: (id) => id, ...step });

  test("is replayed as the JSON that it was stored as", async () => {
    const [id, work] = [randomUUID(), vi.fn(async () => ({ at: new Date(0) }))];
    await protect(old, work)(id, lambdaContext());
    expect(await protect(today, work, { tenant: today.noTenant })(id, lambdaContext())).toEqual({
      at: "1970-01-01T00:00:00.000Z",
    });
    expect(work).toHaveBeenCalledOnce();
  });

  test("inside a user's request is replayed inside that user's next one", async () => {
    const [id, work] = [randomUUID(), vi.fn(async () => "refunded")];
    for (const kit of [old, today]) {
      const handler = kit.idempotent(async () => ({ statusCode: 201, body: await protect(kit, work)(id) }), options);
      expect(await handler(httpApiEvent({ key: randomUUID() }), lambdaContext())).toMatchObject({ body: "refunded" });
    }
    expect(work).toHaveBeenCalledOnce();
  });
});
