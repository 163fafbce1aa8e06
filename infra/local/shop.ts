import { type Local, type LocalOptions, type LocalRoutes, startLocal } from "lambda-idempotency-kit/local";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { json } from "../../functions/shared/http.ts";
import { openApiDocument } from "../openapi/document.ts";
import { shopFunctions, tablesByVariable } from "../shop/index.ts";
import { type EventsOptions, type LocalEvents, startEvents } from "./events.ts";
import { type LoadedFunction, loadFunction, localFunction } from "./functions.ts";
import { type LocalPayments, type PaymentsOptions, startPayments } from "./payments.ts";

export interface ShopOptions extends LocalOptions {
  payments?: PaymentsOptions;
  /** `false` leaves events in the outbox. */
  events?: EventsOptions | false;
  /** How often scheduled functions run. Default: never. */
  scheduleMs?: number;
}

export interface LocalShop extends Omit<Local, "serve"> {
  payments: LocalPayments;
  events: LocalEvents | undefined;
  /** Runs a declared function by name. */
  invoke(name: string, event: unknown): Promise<unknown>;
}

/** The whole shop in this process. Unless `print` is given, nothing is printed. */
export async function startShop(options: ShopOptions = {}): Promise<LocalShop> {
  const { payments: paymentsOptions, events: eventsOptions, scheduleMs, ...localOptions } = options;
  const { print = () => {}, dataFolder } = localOptions;
  const local = await startLocal({ ...localOptions, print, tables: tablesByVariable });
  const payments = await startPayments(local.url, { ...paymentsOptions, dataFolder, print });

  const functions = await Promise.all(shopFunctions.map(loadFunction));
  function named(name: string): LoadedFunction {
    const found = functions.find((loaded) => loaded.name === name);
    if (!found) throw new Error(`The shop has no function named ${name}.`);
    return found;
  }
  const events = eventsOptions === false ? undefined : await startEvents(local, named, { ...eventsOptions, print });

  const routes: LocalRoutes = { "GET /openapi.json": { handler: () => json(200, openApiDocument()), isOpen: true } };
  const schedules = { ...events?.schedules };
  for (const loaded of functions) {
    const { route } = loaded;
    if (route) routes[`${route.method} ${route.path}`] = { ...localFunction(loaded), isOpen: route.isOpen };
    if (scheduleMs && (loaded.everyMinutes || loaded.resumes))
      schedules[loaded.name] = { ...localFunction(loaded), everySeconds: scheduleMs / 1000 };
  }
  await local.serve({ routes, schedules, consumers: events?.consumers, publisher: events?.publisher ?? false });

  return {
    ...local,
    payments,
    events,
    async invoke(name, event) {
      const { handler, timeoutSeconds } = named(name);
      return handler(event, lambdaContext({ functionName: name, timeoutMs: timeoutSeconds * 1000 }));
    },
    async stop() {
      // The functions first, since a call under way may need the provider or the receiver.
      await local.stop();
      await Promise.all([payments.stop(), events?.stop()]);
    },
  };
}
