import { resumer } from "lambda-idempotency-kit/resume";
import { telemetry } from "../shared/telemetry.ts";
import { capturePayment } from "./capture-payment.ts";
import { createPayment } from "./create-payment.ts";
import { refundPayment } from "./refund-payment.ts";

/** Eight at once leaves most of the provider's rate limit to customers. */
export const handler = resumer([createPayment, capturePayment, refundPayment], {
  observe: telemetry.observe,
  concurrency: 8,
});
