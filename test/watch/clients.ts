import { request } from "node:http";
import axios from "axios";
import Stripe from "stripe";

/** Taken before any handler is wrapped, as a library does when it loads. */
const earlierFetch = fetch;

const stripe = ({ port }, more = {}) =>
  new Stripe("sk_test_local", {
    host: "127.0.0.1",
    port,
    protocol: "http",
    telemetry: false,
    maxNetworkRetries: 0,
    ...more,
  });

/** Real clients, each making one POST to a server on loopback. */
export const CHARGES = {
  fetch: ({ url }) => fetch(`${url}/charges?secret`, { method: "POST", body: "a" }),
  "a fetch that was imported first": ({ url }) => earlierFetch(`${url}/charges?secret`, { method: "POST", body: "a" }),
  "node:http": ({ url }) =>
    new Promise((resolve, reject) => {
      request(`${url}/charges?secret`, { method: "POST" }, (response) => response.resume().on("end", resolve))
        .on("error", reject)
        .end("a");
    }),
  axios: ({ url }) => axios.post(`${url}/charges?secret`, "a", { proxy: false }),
  "Stripe's SDK": (provider) => stripe(provider).charges.create({ amount: 1 }),
  "Stripe's SDK on fetch": (provider) =>
    stripe(provider, { httpClient: Stripe.createFetchHttpClient() }).charges.create({ amount: 1 }),
};
