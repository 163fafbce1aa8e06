// Works out which key a request is, whose, and for what payload.
import { IdempotencyError, type Refusal } from "../base/errors.ts";
import type { Invocation } from "../base/invocation.ts";
import type { Scope } from "../base/key.ts";
import { notify, type Observation, type ObservationType } from "../base/observe.ts";
import { DAY_SECONDS } from "../base/time.ts";
import type { TraceContext } from "../base/trace.ts";
import { partitionKey } from "../format/record.ts";
import { dynamoDb } from "../store/client.ts";
import { KeyTable } from "../store/key-table.ts";
import { type EarlierRecords, earlierRecords } from "./earlier.ts";
import type { Hooks } from "./hooks.ts";
import { type HashedMark, hashMarks } from "./marks.ts";
import type { Settings } from "./options.ts";
import type { Refused } from "./outcome.ts";
import { checkPayload } from "./payload-check.ts";
import { operationOf, scopeFor } from "./scope.ts";
import type { Mark, Source } from "./source.ts";

/** The sender's mistakes, which are answered. The program's own are thrown. */
const BAD_REQUEST = ["missing_idempotency_key", "invalid_idempotency_key", "invalid_json"];

/** A request as an adapter hands it to the engine. */
export interface Arrival {
  settings: Settings;
  source: Source;
  invocation: Invocation;
  hooks?: Hooks | undefined;
  /** The handler will not be called at once, so a death meanwhile must not hold the key. */
  isReservedEarly?: boolean;
  /** The adapter cannot run the handler twice in one invocation. */
  runsOnce?: boolean;
}

/** A request with its key, scope and hashes worked out. */
export interface KeyedRequest extends Arrival {
  table: KeyTable;
  scope: Scope;
  pk: string;
  /** Its tenant, or else that of the request in which it is made. */
  caller: string;
  marks: HashedMark[];
  requestHash: string;
  /** Empty when the payload is `invalid`, so that only an identical earlier request matches. */
  fingerprint: string;
  input(): unknown;
  invalid?: Refused | undefined;
  earlier?: EarlierRecords | undefined;
  ttlSeconds: number;
  /** Nobody can ask for its response again. */
  isKeyless: boolean;
  /** By `IDEMPOTENCY_DISABLED`, for unit tests: no key is needed, and no record is kept. */
  isDisabled: boolean;
  trace: TraceContext | undefined;
  report(type: ObservationType, details?: Partial<Observation>): void;
}

/** Gives the refusals that need no look at the table. `outer` is the request whose handler makes this one. */
export async function identify(
  arrival: Arrival,
  trace: TraceContext | undefined,
  outer: KeyedRequest | undefined,
): Promise<KeyedRequest | Refused> {
  try {
    return await keyRequest(arrival, trace, outer);
  } catch (error) {
    if (!(error instanceof IdempotencyError && BAD_REQUEST.includes(error.code))) throw error;
    reportInvalid(arrival, error.code);
    return { kind: "refused", refusal: error as Refusal };
  }
}

export function reportInvalid({ settings, source, invocation }: Arrival, reason: string, error?: unknown): void {
  const operation = operationOf(settings, source);
  notify(settings.observe, { type: "invalid", operation, reason, requestId: invocation.requestId, error });
}

async function keyRequest(
  arrival: Arrival,
  trace: TraceContext | undefined,
  outer: KeyedRequest | undefined,
): Promise<KeyedRequest> {
  const { settings, source, invocation } = arrival;
  const payload = source.payload();
  const inputForKey = settings.key && payload.exactInput ? payload.exactInput() : payload.input;
  const { scope, isKeyless, isDisabled, marks } = scopeFor(settings, source, invocation, inputForKey);
  const checked = await checkPayload(payload, settings);
  const fingerprint = checked.fingerprintOf(payload);
  const caller = scope.tenant || (outer?.caller ?? "");
  // In the scope, two users would each run one refund. With no mark, one would get the other's result.
  const callerMark: Mark = { name: "tenant caller", fact: "caller", option: "tenant", value: caller };
  const hasInheritedCaller = !settings.tenant && (source.isCall || caller !== scope.tenant);

  const { tenant, operation, resource, key } = scope;
  const report: KeyedRequest["report"] = (type, details) =>
    notify(settings.observe, {
      type,
      tenant,
      operation,
      resource,
      key,
      fingerprint,
      requestId: invocation.requestId,
      traceId: trace?.traceparent.slice(3, 35),
      ...details,
      ...(details?.made && { made: source.loggable?.(details.made) ?? details.made }),
    });
  return {
    ...arrival,
    table: new KeyTable(dynamoDb(settings.client), isDisabled ? "none" : settings.table, {
      remainingMs: invocation.remainingMs,
      // A missing table or permission is thrown, but an alarm must see it too.
      onRejected: (reason, error) => report("store_error", { reason, error }),
      onConflict: settings.capture?.onConflict,
    }),
    scope,
    pk: partitionKey(scope),
    caller,
    marks: hashMarks([...marks, ...checked.marks, ...(hasInheritedCaller ? [callerMark] : [])]),
    requestHash: payload.requestHash,
    fingerprint,
    input: checked.input,
    invalid: checked.invalid,
    earlier: isKeyless ? undefined : earlierRecords(scope, source, settings, payload, checked),
    ttlSeconds: settings.ttlSeconds ?? source.ttlSeconds ?? Math.max(outer?.ttlSeconds ?? 0, DAY_SECONDS),
    isKeyless,
    isDisabled,
    trace,
    report,
  };
}
