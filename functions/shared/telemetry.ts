import { Logger } from "@aws-lambda-powertools/logger";
import { Metrics, MetricUnit } from "@aws-lambda-powertools/metrics";
import { openTelemetryTracer } from "lambda-idempotency-kit/opentelemetry";
import { powertoolsObserver } from "lambda-idempotency-kit/powertools";
import { startTracing } from "./tracing.ts";

// The stack sets both, to the names that its dashboard reads.
const serviceName = process.env.POWERTOOLS_SERVICE_NAME || "shop";
const namespace = process.env.POWERTOOLS_METRICS_NAMESPACE || "Shop";

startTracing(serviceName);

/** Invocations can share it: pass a request's fields with each line, and never append them. */
export const logger: Logger = new Logger({ serviceName });

const metrics = new Metrics({ namespace, serviceName });

/** The kit's `observe` and `tracer` options, for handlers, the publisher and the sweeper alike. */
export const telemetry = { observe: powertoolsObserver({ logger, metrics }), tracer: openTelemetryTracer() };

export function recordCount(name: "UnresolvedPayments" | "ProviderRejections", count: number): void {
  metrics.singleMetric().addMetric(name, MetricUnit.Count, count);
}
