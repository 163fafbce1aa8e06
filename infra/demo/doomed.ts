// Serves the shop, or the unprotected handlers, in a process of its own that the demo can kill.
import { type LocalRoutes, startGateway } from "lambda-idempotency-kit/local";
import { loadFunction, localFunction } from "../local/functions.ts";
import { shopFunctions } from "../shop/index.ts";
import { unprotectedRoutes } from "./unprotected.ts";

/** A dead attempt holds its key until its function would have timed out. The deployed timeout would be a long wait. */
const TIMEOUT_SECONDS = 5;

async function paymentRoutes(): Promise<LocalRoutes> {
  const declaration = shopFunctions.find(({ name }) => name === "CreatePayment");
  if (!declaration) throw new Error("The shop has no CreatePayment route.");
  return { "POST /payments": localFunction(await loadFunction({ ...declaration, timeoutSeconds: TIMEOUT_SECONDS })) };
}

process.on("disconnect", () => process.exit());
const routes = process.argv[2] === "shop" ? await paymentRoutes() : unprotectedRoutes;
const { url } = await startGateway(routes, { print() {} });
process.send?.(url);
