import { idempotent } from "lambda-idempotency-kit";
import { resumer } from "lambda-idempotency-kit/resume";

/** A user's function with no `observe`. Its call always loses its reply, and is found again only if the body says so. */
export const handler = idempotent(
  (_event, { idempotency: once }) =>
    once.step("charge", {
      run: () => Promise.reject(new Error("reply lost")),
      recover: () => (once.input.isFound ? { done: { statusCode: 201 } } : "unknown"),
    }),
  { operation: "top-up", resumable: true },
);

export const resume = resumer([handler], { minAgeSeconds: 0 });
export const giveUp = resumer([handler], { minAgeSeconds: 0, maxAgeSeconds: 0 });
