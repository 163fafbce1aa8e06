import { randomUUID } from "node:crypto";
import middy from "@middy/core";
import eventNormalizer from "@middy/event-normalizer";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { setUpWatchedKit } from "../support/watching.ts";

const { wrap, now } = await setUpWatchedKit();
const published = (n = 1, MessageId = now.key) => ({
  Records: [{ EventSource: "aws:sns", Sns: { TopicArn: "t", MessageId, Message: JSON.stringify({ id: now.key, n }) } }],
});
const idIn = (event) => event.Records[0].Sns.Message.id;

describe("an SNS notification after @middy/event-normalizer", () => {
  const normalized = (work, more?) => (event) =>
    middy(wrap(work, { operation: "job", ...more })).use(eventNormalizer())(event, lambdaContext());
  const echo = () => vi.fn(async (_event, { idempotency: once }) => once.input);

  test("has the key and the input that it has without", async () => {
    const work = echo();
    expect(await normalized(work)(published())).toEqual({ id: now.key, n: 1 });
    await wrap(work, { operation: "job" })(published(), lambdaContext());
    expect(work).toHaveBeenCalledOnce();
  });

  test.each([idIn, (_event, message) => message.id])(
    "is known by `key` when it is published again (%#)",
    async (key) => {
      const work = echo();
      const send = normalized(work, { key });
      for (const _try of [1, 2]) await send(published(1, randomUUID()));
      await expect(send(published(2))).rejects.toThrow("another payload");
      expect(work).toHaveBeenCalledOnce();
    },
  );

  test.each([
    ["fingerprint", { fingerprint: (whole) => ({ records: whole.Records }) }],
    ["schema", { schema: z.object({ Records: z.array(z.unknown()) }) }],
  ])("refuses a `%s` that was written for the whole event", async (_option, more) => {
    const work = echo();
    await expect(normalized(work, { key: idIn, ...more })(published())).rejects.toMatchObject({
      code: "invalid_payload",
    });
    expect(work).not.toHaveBeenCalled();
  });
});
