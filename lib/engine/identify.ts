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

/** A request with its key, scope and hashes worked out: all that the protocol needs. */
export interface KeyedRequest {
  settings: Settings;
  source: Source;
  invocation: Invocation;
  store: KeyTable;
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

/** Throws the refusals that need no look at the table. */
export async function keyRequest(
  settings: Settings,
  source: Source,
  invocation: Invocation,
  trace: TraceContext | undefined,
): Promise<KeyedRequest> {
  const { event } = source;
  const { schema, fingerprint: choose } = settings;
  const payload = source.payload();
  const key = settings.key
    ? checkKey(
        notAsync("key", settings.key(event, payload.input ?? {})),
        settings.required ?? true,
        "The `key` option found none.",
      )
    : checkKey(source.key(payload.input), settings.required ?? true, source.keyHint);
  const scope: Scope = {
    tenant: checkTenant(settings.tenant ? settings.tenant(event) || undefined : source.tenant),
    operation: settings.operation ?? source.operation ?? invocation.functionName,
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
  return {
    settings,
    source,
    invocation,
    store: new KeyTable(dynamoDb(settings.client), tableName(settings.table, "table", "IDEMPOTENCY_TABLE")),
    scope,
    pk: partitionKey(scope),
    requestHash: payload.requestHash,
    fingerprint,
    input,
    invalid: checked.issues && invalidPayload(checked.issues, payload.hint),
    trace,
    report: (type, details) =>
      notify(settings.observe, {
        type,
        tenant: scope.tenant,
        operation: scope.operation,
        resource: scope.resource,
        key,
        fingerprint,
        requestId: invocation.requestId,
        traceId: trace?.traceparent.slice(3, 35),
        ...details,
        // The query of a `Location` can be a credential, as in a presigned URL.
        ...(details?.made && { made: details.made.split(/[?#]/)[0] }),
      }),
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
