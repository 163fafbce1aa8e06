import type { Context } from "aws-lambda";
import type { Untyped } from "../base/checks.ts";
import { invalidOptions } from "../base/checks.ts";
import type { IdempotencyError } from "../base/errors.ts";
import type { Idempotency } from "../engine/handler-api.ts";
import { reportInvalid } from "../engine/identify.ts";
import type { IdempotencyOptions } from "../engine/options.ts";
import { runOnce } from "../engine/protocol.ts";
import { sourceOf } from "../sources/detect.ts";
import { type HttpEvent, headerValues, methodOf } from "../sources/http/event.ts";
import type { HttpResponse } from "../sources/http/response.ts";
import { problemResponse } from "../sources/http/response.ts";
import { nameConsumer } from "./batch/naming.ts";
import type { IdempotentContext } from "./context.ts";
import { withIdempotency } from "./context.ts";
import { invocationUnderMiddy } from "./middy/timeout.ts";
import { linked, storing } from "./resumable.ts";
import { adapterSettings } from "./settings.ts";

/**
 * The options of `idempotentWebhook`: a handler's usual ones, and `verify`.
 *
 * @example
 * ```ts
 * import type { WebhookOptions } from "lambda-idempotency-kit";
 * import type Stripe from "stripe";
 *
 * declare const stripe: Stripe, secret: string;
 *
 * const options: WebhookOptions = {
 *   verify: (body, headers) => stripe.webhooks.constructEvent(body, headers["stripe-signature"] ?? "", secret).id,
 * };
 * ```
 */
export interface WebhookOptions<Event = Untyped, Input = unknown> extends IdempotencyOptions<Event, Input> {
  /**
   * Checks the signature, and returns the event's id, which only it can know to be signed. If it throws or returns
   * nothing, the answer is 401. Header names are in lower case.
   */
  verify(body: Buffer, headers: Record<string, string>, event: Event): EventId | Promise<EventId>;
}

type EventId = string | undefined;

/**
 * Receives signed webhooks: verifies the raw bytes, then runs the handler once for each event id.
 *
 * @example
 * ```ts
 * import { idempotentWebhook } from "lambda-idempotency-kit";
 * import { Webhook } from "standardwebhooks";
 *
 * declare const secret: string;
 *
 * export const handler = idempotentWebhook(
 *   async (_event, { idempotency: once }) => once.put({ TableName: "Inbox", Item: { id: once.key, event: once.input } }),
 *   {
 *     verify(body, headers) {
 *       new Webhook(secret).verify(body, headers);
 *       return headers["webhook-id"];
 *     },
 *   },
 * );
 * ```
 */
export function idempotentWebhook<Event = Untyped, Result = unknown, Input = unknown>(
  handler: (event: Event, context: IdempotentContext<NoInfer<Input>>) => Result | Promise<Result>,
  options: WebhookOptions<Event, Input>,
): (event: Event, context: Context, ...rest: unknown[]) => Promise<NonNullable<Result> | HttpResponse> {
  if (typeof options?.verify !== "function") throw mistake("needs a `verify` function.");
  // The id is all that counts: senders change a body between deliveries, as Stripe does `pending_webhooks`.
  const settings = adapterSettings({ fingerprint: () => null, ...options }, ["verify", "resumable"]);
  const nameOf = nameConsumer(handler);
  const call = async (event: Event, context: IdempotentContext<Input>): Promise<unknown> =>
    (await handler(event, context)) ?? { statusCode: 204 };

  return linked({ settings, call, isWebhook: true }, async (event: Event, context: Context, ...rest: unknown[]) => {
    const { name, hasSiblings } = nameOf();
    const method = methodOf(event);
    if (!method) throw mistake("takes HTTP events.");
    // No signature covers the method, and another one would be another key.
    const source = method === "POST" && sourceOf(event, settings);
    if (!source)
      return problemResponse(
        405,
        { code: "method_not_allowed", detail: "A webhook is sent with POST." },
        { Allow: "POST" },
      );
    const invocation = invocationUnderMiddy(context, rest[0]);
    const body = rawBody(event as HttpEvent);

    let id: EventId;
    let reason = "invalid_signature";
    let failure: unknown;
    try {
      id = await options.verify(body, headersOf(event as HttpEvent), event);
    } catch (error) {
      // The name tells a forgery from a secret that could not be read.
      failure = error;
      reason += `: ${(error as Error)?.name}`;
    }
    if (!id) {
      reportInvalid({ settings, source, invocation }, reason, failure);
      return problemResponse(401, {
        code: "invalid_signature",
        detail: "The webhook's signature could not be verified.",
      });
    }
    if (typeof id !== "string") throw mistake("needs a `verify` that returns the event's id, as text.");

    // Two receivers on one route may both be given an event.
    const marks = { ...source.marks, operation: hasSiblings ? name : undefined };
    const verified = {
      ...source,
      marks,
      key: () => id,
      tenant: source.tenant ?? "",
      tenantDoubt: undefined,
      hasClient: false,
    };
    const arrival = { settings, source: verified, hooks: storing(verified, settings), invocation };
    const outcome = await runOnce(arrival, (idempotency) =>
      call(event, withIdempotency(context, idempotency as Idempotency<Input>)),
    );
    // A sender takes 410 to mean that the endpoint is gone, and stops sending to it.
    if (outcome.kind === "refused" && outcome.refusal.code === "request_abandoned") {
      return problemResponse(409, { code: outcome.refusal.code, detail: "This event was cut off, and never handled." });
    }
    return source.respond(outcome) as HttpResponse;
  });
}

function rawBody({ body, isBase64Encoded }: HttpEvent): Buffer {
  const text = body ?? "";
  if (typeof text !== "string") {
    throw mistake("needs the raw bytes, and a body parser has replaced them. Remove it, and read `idempotency.input`.");
  }
  return Buffer.from(text, isBase64Encoded ? "base64" : "utf8");
}

function headersOf(event: HttpEvent): Record<string, string> {
  const names = Object.keys({ ...event.headers, ...event.multiValueHeaders }).map((name) => name.toLowerCase());
  // A REST API gives each header in both forms.
  return Object.fromEntries(names.map((name) => [name, [...new Set(headerValues(event, name))].join(",")]));
}

function mistake(what: string): IdempotencyError {
  return invalidOptions(`\`idempotentWebhook\` ${what}`);
}
