// Real telemetry clients, which report to a collector on loopback.
import { randomUUID } from "node:crypto";
import { context } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { suppressTracing } from "@opentelemetry/core";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BasicTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import * as Sentry from "@sentry/node";
import { uncaptured } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { describe, expect, onTestFinished, test } from "vitest";
import { answering, CREATED, down, setUpWatch } from "./bed.ts";

const { TableName, protect, runsAgainAfter, save, ordersFor } = await setUpWatch();

const REPORTERS = {
  "Sentry's SDK"({ port }) {
    Sentry.init({
      dsn: `http://public@127.0.0.1:${port}/1`,
      defaultIntegrations: false,
      skipOpenTelemetrySetup: true,
      sendClientReports: false,
    });
    onTestFinished(() => Sentry.close().then(() => {}));
    return async () => {
      Sentry.captureException(new Error(randomUUID()));
      await Sentry.flush(20_000);
    };
  },
  "OpenTelemetry's exporter"({ url }) {
    const exporter = new OTLPTraceExporter({ url: `${url}/otlp/v1/traces` });
    const provider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
    onTestFinished(() => provider.shutdown());
    return async () => {
      provider.getTracer("test").startSpan("order").end();
      await provider.forceFlush();
    };
  },
};

describe.each(Object.entries(REPORTERS))("%s", (_name, makeReporter) => {
  test.each([
    ["with no options", {}],
    ["under capture", { capture: awsSdk() }],
  ])("%s, gets every report of a failing handler, whose key stays free", async (_mode, more) => {
    const collector = await answering(200);
    const report = makeReporter(collector);
    const service = protect(async (_event, { idempotency: once }) => {
      if (more.capture) await save(once.key);
      else once.put({ TableName, Item: { id: randomUUID(), key: once.key } });
      await report();
      return down();
    }, more);
    for (const _try of [1, 2, 3]) await service.send();
    expect({ runs: service.runs, reports: collector.requests.length }).toEqual({ runs: 3, reports: 3 });
    expect(await ordersFor(service.key)).toEqual([]);
  });

  test("gets the report of a run that has lost a race", async () => {
    const [collector, provider, id] = [await answering(200), await answering(200), randomUUID()];
    const report = makeReporter(collector);
    const lock = () => save("lock", { Item: { id }, ConditionExpression: "attribute_not_exists(id)" });
    const service = protect(
      async () => {
        if (await lock().then(() => false, Boolean)) return { statusCode: 409 };
        await uncaptured(lock);
        await fetch(provider.url, { method: "POST" }).catch(report);
        return CREATED;
      },
      { capture: awsSdk() },
    );
    expect(await service.send()).toEqual({ statusCode: 409 });
    await expect.poll(() => collector.requests.length, { timeout: 20_000 }).toBe(1);
    expect(provider.requests).toEqual([]);
  });
});

test("a call in OpenTelemetry's suppressed context is no effect, whatever its path", async () => {
  context.disable();
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  const { url } = await answering(200);
  const send = () => fetch(`${url}/api/v2/spans`, { method: "POST" });
  expect(await runsAgainAfter(() => context.with(suppressTracing(context.active()), send))).toBe(true);
  expect(await runsAgainAfter(send)).toBe(false);
});
