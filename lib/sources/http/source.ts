import { traceContext } from "../../base/trace.ts";
import type { Settings } from "../../engine/options.ts";
import { returnOrThrow } from "../../engine/outcome.ts";
import type { Source } from "../../engine/source.ts";
import { eventSource } from "../messages/source.ts";
import { payloadOf } from "./body.ts";
import { type HttpEvent, headerValues, methodOf, queryOf, routeOf } from "./event.ts";
import { callerIdentity } from "./identity.ts";
import { keyFromHeader } from "./key-header.ts";
import { judgeResponse, refusalResponse, replayResponse } from "./response.ts";

const SAFE_METHODS = ["GET", "HEAD", "OPTIONS"];

/** A job under the `key` option can have an `httpMethod` of its own. What a gateway sends also has a `requestContext`. */
export function requestMethod(event: unknown, settings: Settings): string | undefined {
  const method = methodOf(event);
  return method && (!settings.key || (event as HttpEvent).requestContext) ? method : undefined;
}

/** `undefined` for a request that changes nothing, and passes through untouched. */
export function sourceOf(event: unknown, settings: Settings): Source | undefined {
  const method = requestMethod(event, settings);
  if (!method) {
    // WebSocket and AppSync events have callers too.
    const source = eventSource(event);
    source.tenant ||= callerIdentity(event ?? {}) ?? "";
    return source;
  }
  return SAFE_METHODS.includes(method) ? undefined : httpSource(event as HttpEvent, method, settings);
}

function httpSource(event: HttpEvent, method: string, settings: Settings): Source {
  const { route, resource } = routeOf(event);
  return {
    event,
    payload: () => payloadOf(event, { method, query: queryOf(event) }),
    key: () => keyFromHeader(headerValues(event, "idempotency-key")),
    keyHint: "Send an Idempotency-Key header.",
    tenant: callerIdentity(event),
    operation: `${method} ${route}`,
    resource,
    trace: traceContext(headerValues(event, "traceparent")[0], headerValues(event, "tracestate")[0]),
    judge: judgeResponse,
    respond(outcome) {
      if (outcome.kind === "replay") return replayResponse(outcome.result, event);
      if (outcome.kind === "refused") return refusalResponse(outcome.refusal, event, settings.mismatchStatus);
      return returnOrThrow(outcome);
    },
  };
}
