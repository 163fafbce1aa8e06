import { createSocket } from "node:dgram";
import { context, defaultTextMapGetter, defaultTextMapSetter, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { ExportResultCode, W3CTraceContextPropagator } from "@opentelemetry/core";
import { ProtobufTraceSerializer } from "@opentelemetry/otlp-transformer";
import { resourceFromAttributes } from "@opentelemetry/resources";
import {
  AlwaysOffSampler,
  BasicTracerProvider,
  ParentBasedSampler,
  SimpleSpanProcessor,
  type SpanExporter,
} from "@opentelemetry/sdk-trace-base";
import type { TraceContext } from "lambda-idempotency-kit";

/** The agent's header, and the mark of a sampled trace in OTLP. */
const DATAGRAM_START = '{"format":"json","version":1}\nT1S';

const w3c = new W3CTraceContextPropagator();

/** Spans are recorded where Lambda's active tracing gives an agent. Elsewhere a trace's context is only passed on. */
export function startTracing(serviceName: string): void {
  context.setGlobalContextManager(new AsyncLocalStorageContextManager());
  const agent = process.env.AWS_XRAY_DAEMON_ADDRESS;
  if (!agent) return;
  trace.setGlobalTracerProvider(
    new BasicTracerProvider({
      resource: resourceFromAttributes({ "service.name": serviceName }),
      // Lambda or the caller decides what is sampled.
      sampler: new ParentBasedSampler({ root: new AlwaysOffSampler() }),
      // Each span leaves as it ends, since Lambda freezes the process before a batch could.
      spanProcessors: [new SimpleSpanProcessor(agentExporter(agent))],
    }),
  );
}

/** For storing with work that another invocation may finish. */
export function currentTrace(): TraceContext | undefined {
  const carrier: Partial<TraceContext> = {};
  w3c.inject(context.active(), carrier, defaultTextMapSetter);
  return carrier.traceparent ? (carrier as TraceContext) : undefined;
}

export function inTrace<Result>(stored: TraceContext | undefined, work: () => Result): Result {
  return context.with(w3c.extract(context.active(), stored, defaultTextMapGetter), work);
}

/** AWS's own package for this is built on the previous major version of the SDK. */
function agentExporter(address: string): SpanExporter {
  const [host, port] = address.split(":");
  const socket = createSocket("udp4").unref();
  return {
    export(spans, done) {
      const otlp = Buffer.from(ProtobufTraceSerializer.serializeRequest(spans) ?? []).toString("base64");
      socket.send(DATAGRAM_START + otlp, Number(port), host, (error) =>
        done(error ? { code: ExportResultCode.FAILED, error } : { code: ExportResultCode.SUCCESS }),
      );
    },
    shutdown: async () => void socket.close(),
  };
}
