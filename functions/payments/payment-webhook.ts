import middy from "@middy/core";
import { type ApiEvent, json } from "../shared/http.ts";
import { logger } from "../shared/telemetry.ts";
import { findOutcome } from "./conclude.ts";
import { lookUpPayment } from "./payment.ts";
import { recordOutcome } from "./record-outcome.ts";
import { nameMissingSecret, refusal } from "./responses.ts";
import { stripeNotice } from "./stripe/notice.ts";
import { stripeProvider } from "./stripe/provider.ts";

/** Asks the provider instead of believing the event, so that early, late, repeated and reordered ones are all alike. */
export const handler = middy<ApiEvent>()
  .use(nameMissingSecret)
  .handler(async (event, context) => {
    const body = Buffer.from(event.body ?? "", event.isBase64Encoded ? "base64" : "utf8");
    const notice = await stripeNotice(body, event.headers["stripe-signature"]);
    if (!notice) return refusal("invalid_signature");

    // The provider's id is stored before money moves, so anything else is another system's, or a spare never charged.
    let payment = await lookUpPayment(notice.payment_id);
    if (!payment?.provider_reference || payment.provider_reference !== notice.provider_reference) {
      logger.info("A webhook was not about a payment of this shop", { ...notice });
      return json(200, { received: true });
    }

    // An error from here on is a 5xx, and the provider sends the event again.
    const provider = await stripeProvider();
    // A payment can be more than one move behind: charged, and then refunded in the provider's dashboard.
    for (let before: string | undefined; before !== payment.status; ) {
      before = payment.status;
      const outcome = await findOutcome(provider, payment);
      // The shop never does this, but whoever holds the API key can charge a declined intent with another card.
      if (payment.status === "failed" && ["authorized", "succeeded"].includes(outcome.status)) {
        logger.error("A payment needs a person", { ...notice, status: payment.status, reconciliation: outcome.status });
      }
      payment = await recordOutcome(payment, outcome, context);
    }
    logger.info("A webhook was handled", { ...notice, status: payment.status });
    return json(200, { received: true });
  });
