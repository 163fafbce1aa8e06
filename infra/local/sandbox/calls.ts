import { ApiError, invalid } from "./account.ts";

const ROUTES = [
  ["create", /^POST \/v1\/payment_intents$/],
  ["search", /^GET \/v1\/payment_intents\/search$/],
  ["retrieve", /^GET \/v1\/payment_intents\/(\w+)$/],
  ["confirm", /^POST \/v1\/payment_intents\/(\w+)\/confirm$/],
  ["capture", /^POST \/v1\/payment_intents\/(\w+)\/capture$/],
  ["cancel", /^POST \/v1\/payment_intents\/(\w+)\/cancel$/],
  ["refund", /^POST \/v1\/refunds$/],
  ["list-refunds", /^GET \/v1\/refunds$/],
  ["find", /^GET \/v1\/(?:charges|customers|refunds)\/(\w+)$/],
] as const;

/** Stripe refuses a parameter that it does not know. The sandbox knows fewer, and ignores none. */
const PARAMETERS: Partial<Record<Call["operation"], RegExp>> = {
  create:
    /^(amount|currency|payment_method|customer|allowed_payment_method_types|capture_method|confirm|error_on_requires_action|metadata)$/,
  confirm: /^(payment_method|error_on_requires_action)$/,
  capture: /^amount_to_capture$/,
  cancel: /^cancellation_reason$/,
  refund: /^(payment_intent|amount|metadata)$/,
};

/** One request to the API. */
export interface Call {
  operation: (typeof ROUTES)[number][0];
  isWrite: boolean;
  /** Empty for `create` and `search`. For `find`, the id that is looked up. */
  intent: string;
  key: string | null;
  form: URLSearchParams;
}

export type Fault =
  /** The connection breaks before, or after, the work is done. */
  | "drop-request"
  | "drop-reply"
  /** A 500 before, or after, the work is done. It is stored with the key, as Stripe's are. */
  | "error-before"
  | "error-after"
  /** The work is done, and no answer ever comes. */
  | "stall"
  /** The money moves and the answer is a 500. For `lateMs`, lookups show nothing of it and the intent is locked. */
  | "record-late"
  | "rate-limit"
  /** Of `confirm` or `refund`. */
  | "decline";

/** Cards whose first confirmation meets a fault, for trying one by hand. */
export const FAULTY_CARDS: Map<string, Fault> = new Map([
  ["pm_sandbox_dropReply", "drop-reply"],
  ["pm_sandbox_errorAfterCharge", "error-after"],
  ["pm_sandbox_stall", "stall"],
  ["pm_sandbox_recordLate", "record-late"],
]);

export async function callOf(request: Request): Promise<Call> {
  const { pathname, searchParams } = new URL(request.url);
  const isWrite = request.method === "POST";
  const form = isWrite ? new URLSearchParams(await request.text()) : searchParams;
  for (const [operation, route] of ROUTES) {
    const match = route.exec(`${request.method} ${pathname}`);
    const intent = match?.[1] ?? form.get("payment_intent") ?? "";
    if (!match) continue;
    const unknown = [...form.keys()].find((name) => PARAMETERS[operation]?.test(name.replace(/\[.*/, "")) === false);
    if (unknown) throw invalid("parameter_unknown", `Received unknown parameter: ${unknown}`, unknown);
    return { operation, isWrite, intent, key: request.headers.get("idempotency-key"), form };
  }
  throw new ApiError(404, "invalid_request_error", undefined, `The sandbox has no ${request.method} ${pathname}.`);
}
