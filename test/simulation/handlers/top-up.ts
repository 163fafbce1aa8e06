import { randomUUID } from "node:crypto";
import { idempotent } from "lambda-idempotency-kit";
import { resumer } from "lambda-idempotency-kit/resume";
import { z } from "zod";
import { kitOptions } from "../../../functions/shared/kit-options.ts";
import { firstStepIn, LONG_LIFE_SECONDS, OPERATIONS } from "../rules.ts";
import { transferStep } from "./bank.ts";
import { release } from "./release.ts";

const { route, holdsIn } = OPERATIONS.TopUp;

/** Takes money in one step, passes a fee on in another, and owes a credit. Each later release changes something of it. */
export const TopUp = idempotent(
  async (_event, { idempotency: once }) => {
    const { reference } = once.input;
    const charge = await once.step(firstStepIn(release.name), transferStep({ reference, purpose: "charge" }));
    await once.step("fee", transferStep({ reference, purpose: "fee" }));
    const credit = randomUUID();
    once.put({ TableName: process.env.CREDITS_TABLE, Item: { id: credit, reference, transfer: charge.id } });
    once.emit("top-up.credited", { reference }, { subject: reference });
    return { statusCode: 201, body: JSON.stringify({ credit }) };
  },
  {
    ...kitOptions,
    operation: route,
    ttlSeconds: LONG_LIFE_SECONDS,
    schema: z.object({ reference: z.string(), amount: z.int().max(release.name === "stricter schema" ? 1 : 2) }),
    afterCrash: holdsIn(release.name) ? "hold" : "rerun",
    resumable: { onAbandoned: (once) => once.emit("top-up.abandoned", {}, { subject: once.input.reference }) },
  },
);

/** So impatient that it meets clients who are still retrying. */
export const Resumer = resumer([TopUp], { minAgeSeconds: 5, concurrency: 4 });
