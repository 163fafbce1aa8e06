// Tracers add their context to what is sent, and it is new on each send. So it is no part of a message's identity.

import { SEND_ATTRIBUTE } from "../../base/stamp.ts";
import type { Payload } from "../../fingerprint/payload.ts";

/** In lower case. These are added to a JSON payload's top level, or sent as attributes. */
const MEMBERS = new Set(["_datadog", "traceparent", "tracestate", "sentry-trace", "_lumigo", "_x_amzn_trace_id"]);
/** A payload could have a `baggage` of its own, so these count only as attributes. */
const ATTRIBUTES = new Set([
  // The kit's own. Two sends that a `key` option takes for one piece of work differ in it.
  SEND_ATTRIBUTE,
  "awstraceheader",
  "x-amzn-trace-id",
  "baggage",
  "b3",
  "uber-trace-id",
  "newrelic",
  "elastic-apm-traceparent",
  "x-dynatrace",
  "dtdtracetaginfo",
]);
const ATTRIBUTE_PREFIXES = ["x-datadog-", "x-b3-", "x_instana_", "ot-tracer-"];

export function isTracingAttribute(name: string): boolean {
  const lower = name.toLowerCase();
  return MEMBERS.has(lower) || ATTRIBUTES.has(lower) || ATTRIBUTE_PREFIXES.some((prefix) => lower.startsWith(prefix));
}

/** Gives the very same value if no tracer has added to it. */
export function withoutTracing(value: unknown): unknown {
  if (value?.constructor?.name !== "Object") return value;
  const members = Object.entries(value as object);
  const own = members.filter(([name]) => !MEMBERS.has(name.toLowerCase()));
  return own.length === members.length ? value : Object.fromEntries(own);
}

/** For a payload whose whole fingerprint is that of its input. Its `requestHash` stays that of what was received. */
export function untraced(payload: Payload): Payload {
  function wholeFingerprint(): string {
    const own = withoutTracing(payload.input);
    return (own !== payload.input && payload.fingerprintOf(own)) || payload.wholeFingerprint();
  }
  return { ...payload, wholeFingerprint, fingerprintOf: (chosen) => payload.fingerprintOf(withoutTracing(chosen)) };
}
