import { randomUUID } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { startGateway } from "lambda-idempotency-kit/local";
import { Sandbox } from "../../../infra/local/sandbox/sandbox.ts";
import { serveSandbox } from "../../../infra/local/sandbox/server.ts";
import { deploy } from "./deploy.ts";

export const ORDER = {
  customer_id: 42,
  items: [{ sku: "SKU-1", qty: 2, price: 7_500_000 }],
  shipping_address: "Jl. Sudirman 1, Jakarta",
};

/** The synthesized shop behind its template's routes, with the sandbox for Stripe. */
export async function deployShop(outdir) {
  const sandbox = new Sandbox();
  const stripe = await serveSandbox(sandbox);
  // X-Ray's agent.
  const [agent, datagrams] = [createSocket("udp4"), []];
  await once(agent.on("message", (bytes) => datagrams.push(`${bytes}`)).bind(0, "127.0.0.1"), "listening");
  const AWS_XRAY_DAEMON_ADDRESS = `127.0.0.1:${agent.address().port}`;
  const cloud = await deploy(outdir, { STRIPE_API_URL: stripe.url, AWS_XRAY_DAEMON_ADDRESS });
  const routes = cloud.all("ApiGatewayV2::Route").map(({ RouteKey, Target, AuthorizationType }) => {
    const [method, path] = RouteKey.split(" ");
    const integration = cloud.find(Target.replace("integrations/", ""));
    const handler = (event) => cloud.invokeAs("apigateway.amazonaws.com", integration.IntegrationUri, event);
    return { method, path, isOpen: AuthorizationType === "NONE", integration, handler };
  });
  const served = Object.fromEntries(
    routes.map(({ method, path, handler, isOpen }) => [`${method} ${path}`, { handler, isOpen }]),
  );
  const api = await startGateway(served, { print() {} });

  async function send(path, init) {
    const response = await fetch(`${api.url}${path}`, init);
    return { status: response.status, headers: response.headers, body: await response.json() };
  }
  const headers = { Authorization: "Bearer alice", "Content-Type": "application/json" };
  const post = (path, body = {}, key = randomUUID(), more = {}) =>
    send(path, {
      method: "POST",
      headers: { ...headers, "Idempotency-Key": key, ...more },
      body: JSON.stringify(body),
    });

  return {
    ...cloud,
    sandbox,
    datagrams,
    routes,
    post,
    get: (path) => send(path, { headers }),
    postWebhook: (event) => send("/webhooks/stripe", { method: "POST", ...sandbox.webhook(event) }),
    named: (name) => cloud.functions.find(({ id }) => id.startsWith(name)),
    /** Pays a new order. */
    async pay(more = {}, key = undefined) {
      const order_id = more.order_id ?? (await post("/orders", ORDER)).body.order_id;
      const payment = { order_id, amount: 15_000_000, currency: "IDR", payment_method: "pm_card_visa", ...more };
      return { order_id, ...(await post("/payments", payment, key)) };
    },
    stop: () => Promise.all([api.stop(), stripe.stop(), cloud.stop(), agent.close()]),
  };
}
