import { randomUUID } from "node:crypto";
import { GetCommand } from "@aws-sdk/lib-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { resumer } from "lambda-idempotency-kit/resume";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import { setUpKit } from "../support/kit.ts";

export const MINUTE = 60_000;

/**
 * A top-up with tables of its own: one charge at a provider that never deduplicates, then one credit.
 * `faults` names what goes wrong next: `"before"` or `"after"` the charge is made, or `"unknown"` for lookups.
 * `copiesInput: false` is for a payload that DynamoDB cannot store in the account.
 */
export async function setUpWallet({ before = () => {}, after = () => {}, copiesInput = true, ...options } = {}) {
  const kit = await setUpKit();
  const wallet = {
    ...kit,
    charges: [],
    faults: { charge: undefined, lookUp: undefined },
    lookUps: 0,
    /** What the handler was given on each run. */
    events: [],
    observed: [],

    charge: (once, name = "charge", more = {}) =>
      once.step(name, {
        timeoutMs: 5000,
        run(stepKey) {
          if (wallet.faults.charge === "before") throw new Error("refused");
          wallet.charges.push({ stepKey, key: once.key, name });
          if (wallet.faults.charge === "after") throw new Error("reply lost");
          return { id: stepKey };
        },
        recover(stepKey) {
          wallet.lookUps++;
          if (wallet.faults.lookUp) return "unknown";
          return wallet.charges.some((charge) => charge.stepKey === stepKey) ? { done: { id: stepKey } } : "not-done";
        },
        ...more,
      }),

    async topUp(event, { idempotency: once }) {
      wallet.events.push(event);
      const early = await before(event, once);
      if (early) return early;
      const input = copiesInput ? once.input : null;
      once.update({
        TableName: kit.ordersTable,
        Key: { id: once.key },
        UpdateExpression: "SET tenant = :tenant, #input = :input ADD credits :one",
        ExpressionAttributeNames: { "#input": "input" },
        ExpressionAttributeValues: { ":one": 1, ":tenant": once.tenant, ":input": input ?? null },
      });
      const charge = await wallet.charge(once);
      once.emit("wallet.credited", charge);
      return (await after(event, once)) ?? { statusCode: 201, body: JSON.stringify(charge) };
    },

    request: (key, more = {}) => httpApiEvent({ path: "/top-ups", key, body: { amount: 5 }, ...more }),
    send: (event, handler = wallet.handler) => handler(structuredClone(event), lambdaContext()),

    /** Sends an event whose charge goes wrong, and never retries it. */
    async cutOff(fault, event = wallet.request(randomUUID()), handler = wallet.handler) {
      wallet.faults.charge = fault;
      await wallet.send(event, handler).catch(() => {});
      wallet.faults.charge = undefined;
      return event;
    },

    resume: (handlers = [wallet.handler], more = {}, timeoutMs = 120_000) =>
      resumer(handlers, { observe: (seen) => wallet.observed.push(seen), ...more })({}, lambdaContext({ timeoutMs })),

    async account(id) {
      return (await kit.local.client.send(new GetCommand({ TableName: kit.ordersTable, Key: { id } }))).Item;
    },
    record: async (key) => (await kit.recordsFor(key))[0],
    options: { ...kit.options, operation: "wallet.top-up", resumable: true, ...options },
  };
  wallet.handler = idempotent(wallet.topUp, wallet.options);
  return wallet;
}
