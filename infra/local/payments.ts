import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { SANDBOX_API_KEY, SANDBOX_WEBHOOK_SECRET, Sandbox } from "./sandbox/sandbox.ts";
import { localSecrets, startSecretsManager } from "./sandbox/secrets-manager.ts";
import { serveSandbox } from "./sandbox/server.ts";

export interface PaymentsOptions {
  /** A sandbox that another process serves on loopback, to use in place of this one's. */
  sandboxUrl?: string;
  /** `false` leaves it to a test to deliver them. Default: they are sent each second. */
  webhooks?: boolean;
}

export interface LocalPayments {
  sandbox: Sandbox;
  stop(): Promise<void>;
}

const WEBHOOKS_EVERY_MS = 1000;

/** The sandbox and its secrets, with the variables that lead the functions to them. */
export async function startPayments(
  shopUrl: string,
  options: PaymentsOptions & { dataFolder?: string; print(line: string): void },
): Promise<LocalPayments> {
  const { dataFolder, print } = options;
  if (dataFolder) mkdirSync(dataFolder, { recursive: true });
  const sandbox = new Sandbox(dataFolder && join(dataFolder, "payment-sandbox.json"));
  const [api, secrets] = await Promise.all([serveSandbox(sandbox), startSecretsManager()]);
  localSecrets.set("local/stripe-api-key", SANDBOX_API_KEY).set("local/stripe-webhook", SANDBOX_WEBHOOK_SECRET);
  const apiUrl = options.sandboxUrl ?? api.url;
  print(`The payment sandbox's ledger is at ${apiUrl}/ledger`);

  const stopping = new AbortController();
  const sending = options.webhooks !== false && sendWebhooks(sandbox, `${shopUrl}/webhooks/stripe`, stopping.signal);
  Object.assign(process.env, {
    AWS_ENDPOINT_URL_SECRETS_MANAGER: secrets.url,
    STRIPE_API_URL: apiUrl,
    STRIPE_API_KEY_SECRET: "local/stripe-api-key",
    STRIPE_WEBHOOK_SECRET: "local/stripe-webhook",
  });
  return {
    sandbox,
    async stop() {
      stopping.abort();
      await Promise.all([sending, api.stop(), secrets.stop()]);
    },
  };
}

async function sendWebhooks(sandbox: Sandbox, url: string, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    await setTimeout(WEBHOOKS_EVERY_MS, undefined, { signal })
      .then(() => sandbox.deliverWebhooks(url, signal))
      // What was not delivered is sent in the next round.
      .catch(() => {});
  }
}
