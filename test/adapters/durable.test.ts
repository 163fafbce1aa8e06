import { randomUUID } from "node:crypto";
import middy from "@middy/core";
import { idempotency, idempotent } from "lambda-idempotency-kit";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, test } from "vitest";
import { passTime, setUpKit } from "../support/kit.ts";

const kit = await setUpKit();

/** As AWS's SDK does, which needs Node 22: a wait that is not over ends the invocation, and its handler never returns. */
function invoke(handler, event, durableExecutionArn, isWaitOver) {
  return new Promise((resolve, reject) => {
    const wait = () => (isWaitOver ? undefined : new Promise(() => resolve("suspended")));
    const context = { lambdaContext: lambdaContext(), executionContext: { durableExecutionArn }, wait };
    handler(event, context).then(resolve, reject);
  });
}

async function order(event, context) {
  await kit.createOrder(event, context);
  await context.wait();
  return context.idempotency.id("order");
}

describe.each([
  ["the wrapper", (options) => idempotent(order, options)],
  ["the middleware", (options) => middy().use(idempotency(options)).handler(order)],
])("a durable function under %s", (_name, protect) => {
  const make = (options = {}) => protect({ ...kit.options, operation: "order", key: ({ id }) => id, ...options });

  test.each(["rerun", "hold"])("resumes after each wait, and commits once (afterCrash: %s)", async (afterCrash) => {
    const [handler, event] = [make({ afterCrash }), { id: randomUUID() }];
    expect(await invoke(handler, event, "arn:one", false)).toBe("suspended");
    expect(await invoke(handler, event, "arn:one", false)).toBe("suspended");
    expect(await kit.ordersFor(event.id)).toEqual([]);
    const result = await invoke(handler, event, "arn:one", true);
    expect(await invoke(handler, event, "arn:two", true)).toBe(result);
    expect(await kit.ordersFor(event.id)).toHaveLength(1);
  });

  test("keeps its key from another execution through a long wait", async () => {
    const [handler, event] = [make(), { id: randomUUID() }];
    await invoke(handler, event, "arn:one", false);
    passTime(20 * 3600_000);
    await expect(invoke(handler, event, "arn:two", true)).rejects.toMatchObject({ code: "request_in_progress" });
  });

  test("is warned once of where to stage", async () => {
    const warnings = [];
    const handler = make({ observe: ({ type, reason }) => type === "warning" && warnings.push(reason) });
    await invoke(handler, { id: randomUUID() }, "arn:one", true);
    expect(warnings).toEqual([expect.stringContaining("`context.step`")]);
  });
});
