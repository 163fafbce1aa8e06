import Stripe from "stripe";
import { readSecret } from "../../shared/secrets.ts";

const REQUEST_TIMEOUT_MS = 6000;

export async function stripeClient(): Promise<Stripe> {
  const { hostname, port, protocol } = new URL(process.env.STRIPE_API_URL || "https://api.stripe.com");
  return new Stripe(await readSecret("STRIPE_API_KEY_SECRET"), {
    host: hostname,
    port: port || 443,
    protocol: protocol === "http:" ? "http" : "https",
    // Unlike the default client, this one times the whole request and never sends one again by itself.
    httpClient: Stripe.createFetchHttpClient(),
    timeout: REQUEST_TIMEOUT_MS,
    maxNetworkRetries: 0,
    telemetry: false,
  });
}
