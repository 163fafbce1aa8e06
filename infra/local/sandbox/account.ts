// What a Stripe account does with intents and refunds, after the API reference. Names are those on the wire.
import { callerIdentity } from "lambda-idempotency-kit";
import { httpApiEvent } from "lambda-idempotency-kit/testing";

export interface Intent {
  id: string;
  object: "payment_intent";
  created: number;
  amount: number;
  amount_received: number;
  currency: string;
  status:
    | "requires_payment_method"
    | "requires_confirmation"
    | "requires_action"
    | "requires_capture"
    | "succeeded"
    | "canceled";
  capture_method: string;
  payment_method: string | null;
  last_payment_error: { type: string; code: string } | null;
  cancellation_reason: string | null;
  metadata: Record<string, string>;
}

export interface Refund {
  id: string;
  object: "refund";
  amount: number;
  payment_intent: string;
  status: "pending" | "succeeded" | "failed";
  failure_reason?: string;
  metadata: Record<string, string>;
}

/** Money that moved, or was held. A capture is a `charge`. */
export interface LedgerEntry {
  type: "charge" | "authorization" | "refund" | "refund_returned";
  intent: string;
  payment_id: string | undefined;
  amount: number;
  currency: string;
}

export interface WebhookEvent {
  id: string;
  object: "event";
  type: string;
  created: number;
  data: { object: Pick<Intent, "id" | "metadata"> & { object: string; payment_intent?: string } };
}

export interface Books {
  intents: Record<string, Intent>;
  refunds: Refund[];
  ledger: LedgerEntry[];
  events: WebhookEvent[];
}

export class ApiError extends Error {
  readonly status: number;
  readonly body: object;

  constructor(status: number, type: string, code: string | undefined, message: string, param?: string) {
    super(message);
    this.status = status;
    this.body = { error: { type, code, message, param } };
  }
}

/** Stripe's test cards, each with the code of its decline. `pm_sandbox_…` cards are accepted too: see `FAULTY_CARDS`. */
const CARDS = new Map([
  ["pm_card_visa", ""],
  ["pm_card_mastercard", ""],
  ["pm_card_amex", ""],
  ["pm_card_pendingRefund", ""],
  ["pm_card_chargeDeclined", "card_declined"],
  ["pm_card_visa_chargeDeclined", "card_declined"],
  ["pm_card_visa_chargeDeclinedInsufficientFunds", "card_declined"],
  ["pm_card_chargeDeclinedExpiredCard", "expired_card"],
  ["pm_card_authenticationRequired", "authentication_required"],
]);

/** About US$0.50, in minor units: IDR has two decimals. Stripe converts at the day's rate; any other currency needs 50 here. */
const LEAST_AMOUNTS: Record<string, number> = { gbp: 30, idr: 800_000, inr: 4500, krw: 700, vnd: 13_000 };

const UNCHARGED: Intent["status"][] = ["requires_payment_method", "requires_confirmation", "requires_action"];
const AUTHORIZATION_SECONDS = 7 * 86_400;

export class Account {
  readonly #books: Books;

  constructor(books: Books) {
    this.#books = books;
    // Books that were saved without it.
    for (const intent of Object.values(books.intents))
      intent.amount_received ??= intent.status === "succeeded" ? intent.amount : 0;
  }

  intent(id: string): Intent {
    const intent = Object.hasOwn(this.#books.intents, id) && this.#books.intents[id];
    if (!intent) throw missing(id);
    if (intent.status === "requires_capture" && nowSeconds() > intent.created + AUTHORIZATION_SECONDS) {
      this.cancel(intent, "automatic");
    }
    return intent;
  }

  /** A charge, a refund or a customer. `cus_sandbox_NAME` is the customer of whoever sends `Bearer NAME`. */
  find(id: string): object {
    if (id.startsWith("ch_")) return chargeOf(this.intent(id.replace("ch", "pi")));
    const [, name] = /^cus_sandbox_(\w+)$/.exec(id) ?? [];
    if (name) return { id, object: "customer", metadata: { tenant: callerIdentity(httpApiEvent({ user: name })) } };
    const refund = this.#books.refunds.find((made) => made.id === id);
    if (!refund) throw missing(id);
    return refund;
  }

  create(form: URLSearchParams): Intent {
    const [amount, currency, card] = [Number(form.get("amount")), form.get("currency"), form.get("payment_method")];
    if (!Number.isInteger(amount) || amount < 1)
      throw invalid("parameter_invalid_integer", "The amount is not valid.", "amount");
    if (amount >= (currency === "idr" ? 1e12 : 1e8))
      throw invalid("amount_too_large", "The amount is too large.", "amount");
    if (!currency || !Intl.supportedValuesOf("currency").includes(currency.toUpperCase())) {
      throw invalid(undefined, "The currency is not valid.", "currency");
    }
    if (amount < (LEAST_AMOUNTS[currency] ?? 50))
      throw invalid("amount_too_small", "The amount is under US$0.50.", "amount");
    const holder = card?.startsWith("pm_sandbox_saved_") && card.replace("pm_sandbox_saved_", "cus_sandbox_");
    if (holder && form.get("customer") !== holder) {
      const code = form.has("customer") ? undefined : "parameter_missing";
      throw invalid(code, "The payment method belongs to a customer, who must be given.", "payment_method");
    }
    if (card && !CARDS.has(card) && !card.startsWith("pm_sandbox_")) {
      throw invalid("resource_missing", `There is no payment method ${card}.`, "payment_method");
    }
    const intent: Intent = {
      id: nextId("pi", Object.keys(this.#books.intents)),
      object: "payment_intent",
      created: nowSeconds(),
      amount,
      amount_received: 0,
      currency,
      status: card ? "requires_confirmation" : "requires_payment_method",
      capture_method: form.get("capture_method") ?? "automatic",
      payment_method: card,
      last_payment_error: null,
      cancellation_reason: null,
      metadata: metadataIn(form),
    };
    this.#books.intents[intent.id] = intent;
    this.#announce("payment_intent.created", intent);
    return intent;
  }

  confirm(intent: Intent, form: URLSearchParams, isDeclined: boolean): Intent {
    // A decline does not close an intent: it can be confirmed again, given a card.
    const card = form.get("payment_method") ?? intent.payment_method;
    expectStatus(intent, card ? UNCHARGED : []);
    intent.payment_method = card;
    const code = isDeclined ? "card_declined" : CARDS.get(`${card}`);
    if (code === "authentication_required" && form.get("error_on_requires_action") !== "true") {
      intent.status = "requires_action";
      this.#announce("payment_intent.requires_action", intent);
      return intent;
    }
    if (code) {
      intent.status = "requires_payment_method";
      intent.payment_method = null;
      intent.last_payment_error = { type: "card_error", code };
      this.#announce("payment_intent.payment_failed", intent);
      throw new ApiError(402, "card_error", code, "The card was declined.");
    }
    if (intent.capture_method !== "manual") return this.#charge(intent);
    intent.status = "requires_capture";
    this.#enter("authorization", intent);
    this.#announce("payment_intent.amount_capturable_updated", intent);
    return intent;
  }

  capture(intent: Intent, amount: number = intent.amount): Intent {
    expectStatus(intent, ["requires_capture"]);
    return this.#charge(intent, amount);
  }

  cancel(intent: Intent, reason: string | null): Intent {
    expectStatus(intent, [...UNCHARGED, "requires_capture"]);
    intent.status = "canceled";
    intent.cancellation_reason = reason;
    this.#announce("payment_intent.canceled", intent);
    return intent;
  }

  refundsOf(intentId: string): Refund[] {
    return this.#books.refunds.filter(({ payment_intent }) => payment_intent === intentId).reverse();
  }

  refund(intent: Intent, form: URLSearchParams, isDeclined: boolean): Refund {
    expectStatus(intent, ["succeeded"]);
    if (isDeclined) throw invalid("charge_disputed", "A disputed charge cannot be refunded.");
    const standing = this.refundsOf(intent.id).filter(({ status }) => status !== "failed");
    const left = standing.reduce((rest, { amount }) => rest - amount, intent.amount);
    if (!left) throw invalid("charge_already_refunded", "The charge has been refunded.");
    const amount = Number(form.get("amount") ?? left);
    if (!(amount >= 1 && amount <= left)) throw invalid("amount_too_large", `Up to ${left} can be refunded.`);
    const refund: Refund = {
      id: nextId("re", this.#books.refunds),
      object: "refund",
      amount,
      payment_intent: intent.id,
      status: intent.payment_method === "pm_card_pendingRefund" ? "pending" : "succeeded",
      metadata: metadataIn(form),
    };
    this.#books.refunds.push(refund);
    this.#enter("refund", { ...intent, amount });
    this.#announce("refund.created", refund);
    this.#announce("charge.refunded", chargeOf(intent));
    return refund;
  }

  /** The bank's last word on an intent's newest refund, which can come days later. */
  finishRefund(intentId: string, status: "succeeded" | "failed"): void {
    const [refund] = this.refundsOf(intentId);
    if (!refund) throw new Error(`${intentId} has no refund.`);
    refund.status = status;
    if (status === "failed") {
      refund.failure_reason = "expired_or_canceled_card";
      this.#enter("refund_returned", { ...this.intent(intentId), amount: refund.amount });
    }
    this.#announce(status === "failed" ? "refund.failed" : "refund.updated", refund);
  }

  #charge(intent: Intent, amount = intent.amount): Intent {
    intent.status = "succeeded";
    intent.amount_received = amount;
    this.#enter("charge", { ...intent, amount });
    this.#announce("payment_intent.succeeded", intent);
    return intent;
  }

  #enter(type: LedgerEntry["type"], { id, metadata, amount, currency }: Intent): void {
    this.#books.ledger.push({ type, intent: id, payment_id: metadata.payment_id, amount, currency });
  }

  #announce(type: string, about: WebhookEvent["data"]["object"]): void {
    const { events } = this.#books;
    const data = { object: structuredClone(about) };
    events.push({ id: nextId("evt", events), object: "event", type, created: nowSeconds(), data });
  }
}

/** A charge has a copy of its intent's metadata, which a refund has not. */
function chargeOf({ id, metadata }: Intent): WebhookEvent["data"]["object"] {
  return { id: id.replace("pi", "ch"), object: "charge", payment_intent: id, metadata };
}

function missing(id: string): ApiError {
  return new ApiError(404, "invalid_request_error", "resource_missing", `There is no ${id}.`);
}

export function invalid(code: string | undefined, message: string, param?: string): ApiError {
  return new ApiError(400, "invalid_request_error", code, message, param);
}

function expectStatus({ status }: Intent, allowed: Intent["status"][]): void {
  if (!allowed.includes(status)) throw invalid("payment_intent_unexpected_state", `The intent's status is ${status}.`);
}

function metadataIn(form: URLSearchParams): Record<string, string> {
  return Object.fromEntries(
    [...form].filter(([name]) => name.startsWith("metadata[")).map(([name, value]) => [name.slice(9, -1), value]),
  );
}

function nextId(prefix: string, earlier: unknown[]): string {
  return `${prefix}_sandbox_${`${earlier.length + 1}`.padStart(6, "0")}`;
}

function nowSeconds(): number {
  return Math.floor(Date.now() / 1000);
}
