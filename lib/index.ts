export { type BatchOptions, idempotentBatch } from "./adapters/batch.ts";
export { idempotency } from "./adapters/middy/middleware.ts";
export { idempotentWebhook, type WebhookOptions } from "./adapters/webhook.ts";
export { type IdempotentContext, idempotent } from "./adapters/wrapper.ts";
export { IdempotencyError, type IdempotencyErrorCode } from "./base/errors.ts";
export type { Observation, Observer } from "./base/observe.ts";
export type { Span, TraceContext, Tracer } from "./base/trace.ts";
export type {
  EmitOptions,
  Idempotency,
  Recovery,
  StepOptions,
  Transaction,
  WriteOptions,
} from "./engine/handler-api.ts";
export type { IdempotencyOptions } from "./engine/options.ts";
export type { OutboxEvent } from "./format/outbox-event.ts";
export { callerIdentity } from "./sources/http/identity.ts";
