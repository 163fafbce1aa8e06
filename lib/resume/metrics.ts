import { RESUMER_METRICS } from "../format/resume.ts";

/** What the alarms of `store.resume` read, in CloudWatch's embedded format. They must not depend on an `observe`. */
export function publishMetrics(oldestAgeMs: number, stuckKeys: number): void {
  const { variable, namespace, dimension, age, stuck } = RESUMER_METRICS;
  const name = process.env[variable];
  if (!name) return;
  const Metrics = [
    { Name: age, Unit: "Milliseconds" },
    { Name: stuck, Unit: "Count" },
  ];
  const _aws = {
    Timestamp: Date.now(),
    CloudWatchMetrics: [{ Namespace: namespace, Dimensions: [[dimension]], Metrics }],
  };
  // Lambda's `console` wraps each line, and CloudWatch would then not find the metrics.
  process.stdout.write(`${JSON.stringify({ _aws, [dimension]: name, [age]: oldestAgeMs, [stuck]: stuckKeys })}\n`);
}
