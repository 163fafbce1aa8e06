import { createHmac } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import {
  Account,
  ApiError,
  type Books,
  type Intent,
  type LedgerEntry,
  type Refund,
  type WebhookEvent,
} from "./account.ts";
import { type Call, callOf, FAULTY_CARDS, type Fault } from "./calls.ts";

export const SANDBOX_API_KEY = "sk_test_sandbox";
export const SANDBOX_WEBHOOK_SECRET = "whsec_sandbox";

interface Reply {
  status: number;
  body: string;
}

interface State extends Books {
  replies: Record<string, Reply & { request: string; atMs: number }>;
  /** What lookups show of an intent until a late record is made. */
  stale: Record<string, { untilMs: number; intent: Intent; refunds: Refund[] }>;
  delivered: Record<string, true>;
}

/** The part of Stripe that the shop uses, and the ways in which it fails. It needs no network: see `fetch`. */
export class Sandbox {
  /** Asked before each call. A promise holds the call until it resolves, like a request still on its way. */
  chooseFault: (call: Call) => Fault | undefined | Promise<Fault | undefined> = () => undefined;
  /** 0 switches deduplication off. */
  keyLifeMs = 24 * 3_600_000;
  searchLagMs = 60_000;
  lateMs = 20_000;

  readonly account: Account;
  readonly #state: State;
  readonly #file: string | undefined;

  /** With a file, everything survives a restart. */
  constructor(file?: string) {
    this.#file = file;
    this.#state =
      file && existsSync(file)
        ? JSON.parse(readFileSync(file, "utf8"))
        : { intents: {}, refunds: [], ledger: [], events: [], replies: {}, stale: {}, delivered: {} };
    this.account = new Account(this.#state);
  }

  get ledger(): readonly LedgerEntry[] {
    return this.#state.ledger;
  }

  /** Every event that could have been sent by now, oldest first. */
  get events(): WebhookEvent[] {
    return this.#state.events.filter(({ data: { object } }) => !this.#staleView(object.payment_intent ?? object.id));
  }

  /** Stands in for the global `fetch`, and rejects as that does when the connection breaks. */
  readonly fetch = async (input: string | URL | Request, init?: RequestInit): Promise<Response> => {
    const request = new Request(input, init);
    try {
      if (request.headers.get("authorization") !== `Bearer ${SANDBOX_API_KEY}`) {
        throw new ApiError(401, "invalid_request_error", undefined, "The API key is not valid.");
      }
      const call = await callOf(request);
      const fault = (await this.chooseFault(call)) ?? this.#faultOfCard(call);
      if (fault === "drop-request") throw new TypeError("fetch failed");
      const response = this.#answer(call, fault);
      if (call.isWrite) this.#save();
      if (fault === "drop-reply") throw new TypeError("fetch failed");
      if (fault !== "stall") return response;
      const signal = init?.signal ?? request.signal;
      if (!signal.aborted) await once(signal, "abort");
      throw signal.reason;
    } catch (error) {
      return responseOf(replyTo(error));
    }
  };

  /** An event as Stripe posts it, signed now. */
  webhook(event: object): { body: string; headers: Record<string, string> } {
    const body = JSON.stringify(event, null, 2);
    const time = Math.floor(Date.now() / 1000);
    const signature = createHmac("sha256", SANDBOX_WEBHOOK_SECRET).update(`${time}.${body}`).digest("hex");
    return { body, headers: { "Content-Type": "application/json", "Stripe-Signature": `t=${time},v1=${signature}` } };
  }

  /** Posts each event that has not had a 2xx yet. */
  async deliverWebhooks(url: string, signal?: AbortSignal): Promise<void> {
    for (const event of this.events.filter(({ id }) => !this.#state.delivered[id])) {
      const response = await fetch(url, { method: "POST", signal, ...this.webhook(event) });
      await response.arrayBuffer();
      if (!response.ok) continue;
      this.#state.delivered[event.id] = true;
      this.#save();
    }
  }

  #answer(call: Call, fault: Fault | undefined): Response {
    if (fault === "rate-limit") throw new ApiError(429, "invalid_request_error", "rate_limit", "Too many requests.");
    const { replies } = this.#state;
    const slot = call.isWrite && call.key && `key ${call.key}`;
    const request = `${call.operation} ${call.intent} ${call.form}`;
    const earlier = slot && replies[slot];
    if (earlier && Date.now() - earlier.atMs < this.keyLifeMs) {
      if (earlier.request === request) return responseOf(earlier, { "Idempotent-Replayed": "true" });
      throw new ApiError(400, "idempotency_error", undefined, "The key was first used with other parameters.");
    }
    if (call.isWrite && this.#staleView(call.intent)) {
      throw new ApiError(429, "invalid_request_error", "lock_timeout", "Another request is using this object.");
    }
    const reply = this.#perform(call, fault);
    // A request whose parameters were refused never began, so its key stays unused.
    if (slot && this.keyLifeMs && !JSON.parse(reply.body).error?.param)
      replies[slot] = { ...reply, request, atMs: Date.now() };
    return responseOf(reply);
  }

  #perform(call: Call, fault: Fault | undefined): Reply {
    const serverError = replyTo(new ApiError(500, "api_error", undefined, "Something went wrong."));
    if (fault === "error-before") return serverError;
    let reply: Reply;
    try {
      if (fault === "record-late" && call.isWrite && call.intent) {
        const view = { intent: this.account.intent(call.intent), refunds: this.account.refundsOf(call.intent) };
        this.#state.stale[call.intent] = { ...structuredClone(view), untilMs: Date.now() + this.lateMs };
      }
      reply = { status: 200, body: JSON.stringify(this.#resultOf(call, fault === "decline")) };
    } catch (error) {
      reply = replyTo(error);
    }
    return fault === "error-after" || fault === "record-late" ? serverError : reply;
  }

  #resultOf({ operation, intent: id, form }: Call, isDeclined: boolean): object {
    const { account } = this;
    if (operation === "search") return { object: "search_result", has_more: false, data: this.#search(form) };
    if (operation === "find") return account.find(id);
    const intent = operation === "create" ? account.create(form) : account.intent(id);
    switch (operation) {
      case "create":
        return form.get("confirm") === "true" ? account.confirm(intent, form, isDeclined) : intent;
      case "retrieve":
        return this.#staleView(id)?.intent ?? intent;
      case "confirm":
        return account.confirm(intent, form, isDeclined);
      case "capture":
        return account.capture(intent, Number(form.get("amount_to_capture") ?? intent.amount));
      case "cancel":
        return account.cancel(intent, form.get("cancellation_reason"));
      case "refund":
        return account.refund(intent, form, isDeclined);
      case "list-refunds":
        return { object: "list", has_more: false, data: this.#staleView(id)?.refunds ?? account.refundsOf(id) };
    }
  }

  #search(form: URLSearchParams): Intent[] {
    const [, name, value] = /^metadata\[['"](\w+)['"]\]:['"](.*)['"]$/.exec(form.get("query") ?? "") ?? [];
    if (!name) throw new ApiError(400, "invalid_request_error", undefined, "Search for metadata['name']:'value'.");
    return Object.values(this.#state.intents).filter(
      ({ metadata, created }) => metadata[name] === value && created * 1000 + this.searchLagMs <= Date.now(),
    );
  }

  #faultOfCard({ operation, intent: id }: Call): Fault | undefined {
    const intent = this.#state.intents[id];
    const isFirstConfirmation = operation === "confirm" && intent?.status === "requires_confirmation";
    return isFirstConfirmation ? FAULTY_CARDS.get(`${intent.payment_method}`) : undefined;
  }

  #staleView(intentId: string): State["stale"][string] | undefined {
    const view = this.#state.stale[intentId];
    return view && view.untilMs > Date.now() ? view : undefined;
  }

  /** By renaming, so that a kill cannot leave half a file. */
  #save(): void {
    if (!this.#file) return;
    writeFileSync(`${this.#file}.new`, JSON.stringify(this.#state));
    renameSync(`${this.#file}.new`, this.#file);
  }
}

function replyTo(error: unknown): Reply {
  if (!(error instanceof ApiError)) throw error;
  return { status: error.status, body: JSON.stringify(error.body) };
}

function responseOf({ status, body }: Reply, headers: Record<string, string> = {}): Response {
  return new Response(body, { status, headers: { "Content-Type": "application/json", ...headers } });
}
