import { context, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { idempotent } from "lambda-idempotency-kit";
import { openTelemetryTracer } from "lambda-idempotency-kit/opentelemetry";
import { afterEach, describe, expect, test, vi } from "vitest";
import { FRONT_DOORS, playEveryOutcome } from "../support/every-outcome.ts";
import { post, setUpKit } from "../support/kit.ts";

const kit = await setUpKit();
const CALLER = { traceId: "a".repeat(32), spanId: "b".repeat(16) };
const headers = { traceparent: `00-${CALLER.traceId}-${CALLER.spanId}-01`, tracestate: "vendor=1" };
const SEGMENT = { traceId: "67000000123456789012345678901234", spanId: "c".repeat(16) };
const xRay = (sampled) =>
  `Root=1-67000000-123456789012345678901234;Parent=${SEGMENT.spanId};Sampled=${sampled};Lineage=1:a:0`;

afterEach(() => {
  vi.unstubAllEnvs();
  vi.unstubAllGlobals();
});

async function eventOf(tracer, request) {
  const key = crypto.randomUUID();
  await post(idempotent(kit.createOrder, { ...kit.options, tracer }), { key, ...request });
  return (await kit.eventsFor(key))[0];
}

describe("with no SDK", () => {
  const tracer = openTelemetryTracer();

  test("the caller's context reaches the event, and none is made up", async () => {
    expect(await eventOf(tracer, { headers })).toMatchObject(headers);
    expect(await eventOf(tracer)).not.toHaveProperty("traceparent");
    vi.stubEnv("_X_AMZN_TRACE_ID", "Root=nonsense;Sampled=1");
    expect(await eventOf(tracer)).not.toHaveProperty("traceparent");
  });

  test("Lambda's X-Ray trace reaches the event, from the runtime's store before the environment", async () => {
    const traceparent = `00-${SEGMENT.traceId}-${SEGMENT.spanId}-01`;
    vi.stubEnv("_X_AMZN_TRACE_ID", xRay(1));
    expect(await eventOf(tracer)).toMatchObject({ traceparent });
    vi.stubEnv("_X_AMZN_TRACE_ID", xRay(1).replace("1234", "9999"));
    vi.stubGlobal("awslambda", { InvokeStore: { getXRayTraceId: () => xRay(1) } });
    expect(await eventOf(tracer)).toMatchObject({ traceparent });
  });
});

describe("with an SDK", () => {
  const exporter = new InMemorySpanExporter();
  const provider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  const tracer = openTelemetryTracer({ provider });
  const spanNamed = (wanted) => exporter.getFinishedSpans().find(({ name }) => name === wanted);
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  afterEach(() => exporter.reset());

  test("the request is the caller's child, the commit is the request's, and the event carries the request", async () => {
    vi.stubEnv("_X_AMZN_TRACE_ID", xRay(1));
    const event = await eventOf(tracer, { headers });
    const request = spanNamed("POST /orders");
    expect(request).toMatchObject({ parentSpanContext: CALLER, links: [{ context: SEGMENT }] });
    expect(spanNamed("commit").parentSpanContext.spanId).toBe(request.spanContext().spanId);
    expect(event).toMatchObject({ ...headers, traceparent: `00-${CALLER.traceId}-${request.spanContext().spanId}-01` });
  });

  test("a request with no context joins a sampled X-Ray trace, and is not muted by an unsampled one", async () => {
    vi.stubEnv("_X_AMZN_TRACE_ID", xRay(1));
    await eventOf(tracer);
    expect(spanNamed("POST /orders").parentSpanContext).toMatchObject(SEGMENT);
    exporter.reset();
    vi.stubEnv("_X_AMZN_TRACE_ID", xRay(0));
    await eventOf(tracer);
    expect(spanNamed("POST /orders").parentSpanContext).toBeUndefined();
  });

  test("an instrumented invocation is the parent within its own trace, and a link from another", async () => {
    const caller = trace.setSpanContext(context.active(), { ...CALLER, traceFlags: 1 });
    for (const [from, relation] of [
      [caller, (invocation) => ({ parentSpanContext: invocation, links: [] })],
      [context.active(), (invocation) => ({ parentSpanContext: CALLER, links: [{ context: invocation }] })],
    ]) {
      exporter.reset();
      const invocation = provider.getTracer("layer").startSpan("invocation", {}, from);
      await context.with(trace.setSpan(from, invocation), () => eventOf(tracer, { headers }));
      expect(spanNamed("POST /orders")).toMatchObject(relation(invocation.spanContext()));
    }
  });

  test("a caller that does not sample is obeyed, down to the event", async () => {
    const event = await eventOf(tracer, { headers: { traceparent: headers.traceparent.replace(/01$/, "00") } });
    expect(exporter.getFinishedSpans()).toEqual([]);
    expect(event.traceparent).toMatch(new RegExp(`^00-${CALLER.traceId}-.{16}-00$`));
  });

  test.each(Object.keys(FRONT_DOORS))("every request through the %s ends its span", async (door) => {
    const answers = Object.values(await playEveryOutcome(kit, () => ({ tracer }), FRONT_DOORS[door])).flat();
    const spans = exporter.getFinishedSpans().filter(({ name }) => name === "orders.create");
    expect(spans).toHaveLength(answers.length);
    expect(spans[answers.indexOf("RangeError")].status.code).toBe(SpanStatusCode.ERROR);
    expect(spans[answers.indexOf("201 replayed")].status.code).toBe(SpanStatusCode.UNSET);
  });
});

test("an option that does not exist is refused", () => {
  expect(() => openTelemetryTracer({ tracerProvider: {} })).toThrow(/`tracerProvider`.*`provider`/);
});
