import type { StandardSchemaV1 } from "@standard-schema/spec";
import { tableName } from "../base/checks.ts";
import { IdempotencyError } from "../base/errors.ts";
import type { Invocation } from "../base/invocation.ts";
import { checkKey, type Scope } from "../base/key.ts";
import { notify, type Observation, type ObservationType } from "../base/observe.ts";
import type { TraceContext } from "../base/trace.ts";
import { partitionKey } from "../format/record.ts";
import { dynamoDb } from "../store/client.ts";
import { KeyTable } from "../store/key-table.ts";
import type { Settings } from "./options.ts";
import { type Refused, refuse } from "./outcome.ts";
import type { Source } from "./source.ts";

const MOST_ISSUES = 20;

const BAD_REQUEST = /^(missing_idempotency_key|invalid_idempotency_key|invalid_json)$/;

/** A request as an adapter hands it to the engine. */
export interface Arrival {
  settings: Settings;
  source: Source;
  invocation: Invocation;
}

/** A request with its key, scope and hashes worked out. */
export interface KeyedRequest extends Arrival {
  table: KeyTable;
  scope: Scope;
  pk: string;
  requestHash: string;
  /** Empty when the payload is `invalid`, so that only an identical earlier request matches. */
  fingerprint: string;
  input: unknown;
  invalid?: Refused;
  trace: TraceContext | undefined;
  report(type: ObservationType, details?: Partial<Observation>): void;
}

export function operationOf({ settings, source, invocation }: Arrival): string {
  return settings.operation ?? source.operation ?? invocation.functionName;
}

/** Gives the refusals that need no look at the table. */
export function identify(arrival: Arrival, trace: TraceContext | undefined): Promise<KeyedRequest | Refused> {
  return keyRequest(arrival, trace).catch((refusal) => {
    if (!BAD_REQUEST.test(refusal?.code)) throw refusal;
    reportInvalid(arrival, refusal.code);
    return { kind: "refused", refusal };
  });
}

export function reportInvalid(arrival: Arrival, reason: string): void {
  const { requestId } = arrival.invocation;
  notify(arrival.settings.observe, { type: "invalid", operation: operationOf(arrival), reason, requestId });
}

async function keyRequest(arrival: Arrival, trace: TraceContext | undefined): Promise<KeyedRequest> {
  const { settings, source, invocation } = arrival;
  const { event } = source;
  const { schema, fingerprint: choose } = settings;
  const payload = source.payload();
  const found = settings.key ? notAsync("key", settings.key(event, payload.input ?? {})) : source.key(payload.input);
  const key = checkKey(
    found,
    settings.required ?? true,
    settings.key ? "The `key` option found none." : source.keyHint,
  );
  const scope: Scope = {
    tenant: checkTenant(settings.tenant ? settings.tenant(event) || undefined : source.tenant),
    operation: operationOf(arrival),
    resource: `${(settings.resource ? notAsync("resource", settings.resource(event)) : source.resource) ?? ""}`,
    key,
  };

  const checked = schema ? await schema["~standard"].validate(payload.input) : { value: payload.input };
  const input = checked.issues ? undefined : checked.value;
  let fingerprint = "";
  if (!checked.issues) {
    // A `fingerprint` that finds nothing, through a misspelt member for example, must not make every payload match.
    const chosen = choose && (await choose(input));
    const isChosen = schema || chosen !== undefined;
    fingerprint =
      (isChosen && payload.fingerprintOf(chosen === undefined ? input : chosen)) || payload.wholeFingerprint();
  }
  const report: KeyedRequest["report"] = (type, details) =>
    notify(settings.observe, {
      type,
      ...scope,
      fingerprint,
      requestId: invocation.requestId,
      traceId: trace?.traceparent.slice(3, 35),
      ...details,
      ...(details?.made && { made: source.loggable?.(details.made) ?? details.made }),
    });
  return {
    ...arrival,
    // A missing table or permission is thrown, but an alarm must see it too.
    table: new KeyTable(dynamoDb(settings.client), tableName(settings.table, "table", "IDEMPOTENCY_TABLE"), (reason) =>
      report("store_error", { reason }),
    ),
    scope,
    pk: partitionKey(scope),
    requestHash: payload.requestHash,
    fingerprint,
    input,
    invalid: checked.issues && invalidPayload(checked.issues, payload.hint),
    trace,
    report,
  };
}

function notAsync(option: string, found: unknown): unknown {
  if (found instanceof Promise) throw new IdempotencyError("invalid_options", `\`${option}\` cannot be async.`);
  return found;
}

/** Anything but text or a number, such as a promise, would put every caller under one tenant. */
function checkTenant(tenant: unknown): string {
  if (typeof tenant === "string" || typeof tenant === "number") return `${tenant}`;
  throw new IdempotencyError(
    "missing_tenant",
    "The request has no tenant. Add an authorizer, or pass a `tenant` option that returns text.",
  );
}

function invalidPayload(found: readonly StandardSchemaV1.Issue[], hint = ""): Refused {
  const issues = found.slice(0, MOST_ISSUES).map(({ path = [], message }) => ({
    path: path.map((part) => String(typeof part === "object" ? part.key : part)).join("."),
    message: message.slice(0, 200),
  }));
  return refuse(
    "invalid_payload",
    `The payload is not valid at ${JSON.stringify(issues[0]?.path.slice(0, 200) || "(root)")}.${hint}`,
    { issues },
  );
}
