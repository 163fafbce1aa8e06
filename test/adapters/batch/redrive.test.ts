import { idempotentBatch } from "lambda-idempotency-kit";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { expect, test } from "vitest";
import { cloudEvent, sqsRecord } from "../../support/events.ts";
import { setUpWatchedKit } from "../../support/watching.ts";

const { options, wrap, warnings } = await setUpWatchedKit();
const charge = (_record, { idempotency: once }) => once.step("charge", { run() {}, recover: () => "unknown" });
const consumer = (work, more?) => idempotentBatch(work, { ...options, ...more });

test.each([
  ["a step", () => consumer(charge)],
  ["a hold", () => consumer(() => {}, { afterCrash: "hold" })],
  ["a step, through `key`,", () => consumer(charge, { key: (record) => `order ${record.messageId}` })],
  ["a step of a whole event", () => wrap(charge, { key: (event) => event.Records[0].messageId })],
])("%s that rests on SQS's id is warned of, since a redrive changes it", async (_what, make) => {
  await make()({ Records: [sqsRecord({})] }, lambdaContext());
  expect(warnings()).toEqual([expect.stringContaining("redrive")]);
});

test("a key from the body, or a handler with no step, is not", async () => {
  await consumer(charge)({ Records: [sqsRecord(cloudEvent())] }, lambdaContext());
  await consumer(charge, { key: (_record, { id }) => id })({ Records: [sqsRecord({ id: "a" })] }, lambdaContext());
  await consumer(() => {})({ Records: [sqsRecord({})] }, lambdaContext());
  expect(warnings()).toEqual([]);
});
