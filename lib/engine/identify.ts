import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Refusal } from "../base/errors.ts";
import type { Invocation } from "../base/invocation.ts";
import type { Scope } from "../base/key.ts";
import { notify, type Observation, type ObservationType } from "../base/observe.ts";
import type { TraceContext } from "../base/trace.ts";
import { canonicalHash } from "../fingerprint/canonical-json.ts";
import type { KeyRecord } from "../format/record.ts";
import { partitionKey } from "../format/record.ts";
import { dynamoDb } from "../store/client.ts";
import { KeyTable } from "../store/key-table.ts";
import type { Hooks } from "./hooks.ts";
import { hashMarks } from "./marks.ts";
import { type Settings, warnOnce } from "./options.ts";
import { type Refused, refuse } from "./outcome.ts";
import { scopeFor } from "./scope.ts";
import type { Source } from "./source.ts";

const MOST_ISSUES = 20;
const BAD_REQUEST = /^(missing_idempotency_key|invalid_idempotency_key|invalid_json)$/;

/** A request as an adapter hands it to the engine. */
export interface Arrival {
  settings: Settings;
  source: Source;
  invocation: Invocation;
  hooks?: Hooks | undefined;
  /** From `nameHandler`. */
  handlerName?: string;
  /** The handler will not be called at once, so a death meanwhile must not hold the key. */
  isReservedEarly?: boolean;
  /** The adapter cannot run the handler twice in one invocation. */
  runsOnce?: boolean;
}

/** A request with its key, scope and hashes worked out. */
export interface KeyedRequest extends Arrival, Pick<KeyRecord, "pk" | "requestHash" | "marks"> {
  table: KeyTable;
  scope: Scope;
  /** Nobody can ask for its response again. */
  isKeyless: boolean;
  /** By `IDEMPOTENCY_DISABLED`, for unit tests: no key is needed, and no record is kept. */
  isDisabled: boolean;
  /** Empty when the payload is `invalid`, so that only an identical earlier request matches. */
  fingerprint: string;
  input: unknown;
  invalid?: Refused;
  /** The same request under the scope that an earlier release gave it. */
  former?: KeyedRequest;
  trace: TraceContext | undefined;
  report(type: ObservationType, details?: Partial<Observation>): void;
  /** Reports each warning once. */
  warn(reason: string | false | undefined): void;
}

export function operationOf({ settings, source, invocation }: Arrival): string {
  return settings.operation ?? source.operation ?? invocation.functionName;
}

/** Gives the refusals that need no look at the table. */
export async function identify(arrival: Arrival, trace: TraceContext | undefined): Promise<KeyedRequest | Refused> {
  try {
    return await (arrival.source.former ? keyRequestOfEitherRelease : keyRequest)(arrival, trace);
  } catch (error) {
    const refusal = error as Refusal;
    if (!BAD_REQUEST.test(refusal?.code)) throw error;
    reportInvalid(arrival, refusal.code);
    return { kind: "refused", refusal };
  }
}

export function reportInvalid(arrival: Arrival, reason: string, error?: unknown): void {
  const { requestId } = arrival.invocation;
  notify(arrival.settings.observe, { type: "invalid", operation: operationOf(arrival), reason, requestId, error });
}

/** The former reading counts while its record lives, and for options that were written for it. */
async function keyRequestOfEitherRelease(arrival: Arrival, trace: TraceContext | undefined): Promise<KeyedRequest> {
  const source = { ...arrival.source, ...arrival.source.former };
  const former = await keyRequest({ ...arrival, source }, trace).catch(() => undefined);
  if (!former || former.invalid) return keyRequest(arrival, trace);
  const request = await keyRequest(arrival, trace).catch(() => former);
  return request.invalid ? former : { ...request, former };
}

async function keyRequest(arrival: Arrival, trace: TraceContext | undefined): Promise<KeyedRequest> {
  const { settings, source, invocation } = arrival;
  const { schema, fingerprint: choose } = settings;
  const payload = source.payload();
  const { scope, isKeyless, isDisabled, marks, doubts } = scopeFor(
    settings,
    source,
    operationOf(arrival),
    payload.input,
  );
  if (!settings.operation && !source.operation) marks.operation = arrival.handlerName;

  const checked = schema ? await schema["~standard"].validate(payload.input) : { value: payload.input };
  const input = checked.issues ? undefined : checked.value;
  let fingerprint = "";
  if (!checked.issues) {
    // A `fingerprint` that finds nothing, through a misspelt member for example, must not make every payload match.
    const chosen = choose && (await choose(input));
    const isChosen = schema || chosen !== undefined;
    fingerprint =
      (isChosen && payload.fingerprintOf(chosen === undefined ? input : chosen)) || payload.wholeFingerprint();
    // Lost bytes count unless `fingerprint` has left out all that took their place.
    if (payload.lost) {
      canonicalHash(chosen, (leaf) => {
        if (chosen === undefined || `${leaf}`.includes("\ufffd")) marks.payload = payload.lost;
      });
    }
  }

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
  const warn: KeyedRequest["warn"] = (reason) => warnOnce(settings, reason, report);
  for (const doubt of [settings.ignored, ...doubts]) warn(doubt);
  return {
    table: new KeyTable(dynamoDb(settings.client), isDisabled ? "none" : settings.table, {
      remainingMs: invocation.remainingMs,
      // A missing table or permission is thrown, but an alarm must see it too.
      onRejected: (reason, error) => report("store_error", { reason, error }),
      onConflict: settings.capture?.onConflict,
    }),
    scope,
    isKeyless,
    isDisabled,
    pk: partitionKey(scope),
    marks: hashMarks(marks),
    requestHash: payload.requestHash,
    fingerprint,
    input,
    invalid: checked.issues && invalidPayload(checked.issues, payload.hint),
    trace,
    report,
    warn,
    ...arrival,
  };
}

/** Names and messages can quote the payload, so each is cut short. */
function invalidPayload(found: readonly StandardSchemaV1.Issue[], hint = ""): Refused {
  const issues = found.slice(0, MOST_ISSUES).map(({ path = [], message }) => ({
    path: path
      .map((part) => String(typeof part === "object" ? part.key : part))
      .join(".")
      .slice(0, 100),
    message: message.slice(0, 200),
  }));
  const message = `The payload is not valid at ${JSON.stringify(issues[0]?.path || "(root)")}.${hint}`;
  return refuse("invalid_payload", message, { issues });
}

/** For a step or a hold, which only help if the message comes back under the same key. */
export function warnOfRedrive({ source: { transportId }, scope, warn }: KeyedRequest): void {
  warn(
    transportId &&
      scope.key.includes(transportId) &&
      "A redrive gives an SQS message a new id, so it would run again. Take `key` from its body.",
  );
}
