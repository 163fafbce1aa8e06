import { randomUUID } from "node:crypto";
import middy from "@middy/core";
import { idempotency, idempotent } from "lambda-idempotency-kit";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, test } from "vitest";
import { passTime, setUpKit } from "../support/kit.ts";

const kit = await setUpKit();

/**
 * As AWS's SDK does, which needs Node 22. A wait that is not over ends the invocation, and its handler never returns.
 * An operation that has a checkpoint gives its result or error again, without its callback.
 */
function invoke(handler, event, durableExecutionArn, isWaitOver, checkpoints = new Map()) {
  return new Promise((resolve, reject) => {
    function contextAt(path) {
      let count = 0;
      async function operation(...args) {
        const id = `${path}/${++count}`;
        if (!checkpoints.has(id)) {
          const callback = args.find((arg) => typeof arg === "function");
          const [ending] = await Promise.allSettled([(async () => callback(contextAt(id)))()]);
          checkpoints.set(id, ending);
        }
        const { value, reason } = checkpoints.get(id);
        if (reason) throw new Error(reason.message);
        return value;
      }
      const settleAll = (callbacks) => Promise.allSettled(callbacks.map((callback) => operation(callback)));
      return {
        lambdaContext: lambdaContext(),
        executionContext: { durableExecutionArn },
        wait: () => (isWaitOver ? undefined : new Promise(() => resolve("suspended"))),
        step: operation,
        runInChildContext: operation,
        waitForCondition: operation,
        waitForCallback: operation,
        map: (items, callback) => settleAll(items.map((item) => (child) => callback(child, item))),
        parallel: (branches) => settleAll(branches.map((branch) => branch.func ?? branch)),
      };
    }
    handler(event, contextAt("")).then(resolve, reject);
  });
}

async function order(event, context) {
  await kit.createOrder(event, context);
  await context.wait();
  return context.idempotency.id("order");
}

describe.each([
  ["the wrapper", (options, handler) => idempotent(handler, options)],
  ["the middleware", (options, handler) => middy().use(idempotency(options)).handler(handler)],
])("a durable function under %s", (_name, protect) => {
  const make = (options = {}, handler = order) =>
    protect({ ...kit.options, operation: "order", key: ({ id }) => id, ...options }, handler);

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

  test.for([
    ["step", (context, stage) => context.step("save", stage)],
    ["runInChildContext", (context, stage) => context.runInChildContext(stage)],
    ["step", (context, stage) => context.runInChildContext((child) => child.step(stage).catch(() => {}))],
    ["map", (context, stage) => context.map([1], stage)],
    ["parallel", (context, stage) => context.parallel([stage])],
    ["parallel", (context, stage) => context.parallel([{ name: "save", func: stage }])],
    ["waitForCondition", (context, stage) => context.waitForCondition(stage, {})],
    ["waitForCallback", (context, stage) => context.waitForCallback(stage)],
    ["step", (context, stage) => context.step(stage).catch(() => {})],
    ["step", (context, stage) => context.step(() => stage().catch(() => {}))],
  ])("fails, and never succeeds without a write that was staged inside %s (%#)", async ([name, operate]) => {
    const handler = make({}, async (event, context) => {
      await operate(context, () => Promise.resolve().then(() => kit.createOrder(event, context)));
      await context.wait();
      return "done";
    });
    const [event, checkpoints] = [{ id: randomUUID() }, new Map()];
    for (const isWaitOver of [false, true]) {
      await expect(invoke(handler, event, "arn:one", isWaitOver, checkpoints)).rejects.toMatchObject({
        code: "invalid_write",
        message: expect.stringContaining(`inside \`context.${name}\``),
      });
    }
    expect(await kit.ordersFor(event.id)).toEqual([]);
  });

  test("commits what it stages from a step's result, also while another step runs", async () => {
    const handler = make({}, async (event, context) => {
      const id = await context.step(() => randomUUID());
      const other = context.step(() => new Promise((resolve) => setTimeout(resolve, 5)));
      context.idempotency.put({ TableName: kit.ordersTable, Item: { id, key: event.id } });
      await other;
      await context.wait();
      return id;
    });
    const [event, checkpoints] = [{ id: randomUUID() }, new Map()];
    expect(await invoke(handler, event, "arn:one", false, checkpoints)).toBe("suspended");
    const id = await invoke(handler, event, "arn:one", true, checkpoints);
    expect(await kit.ordersFor(event.id)).toEqual([{ id, key: event.id }]);
  });
});
