import { traceContext } from "../../base/trace.ts";
import type { Settings } from "../../engine/options.ts";
import { returnOrThrow } from "../../engine/outcome.ts";
import type { Source } from "../../engine/source.ts";
import { payloadOf } from "./body.ts";
import { type HttpEvent, headerValues, queryOf, routeOf } from "./event.ts";
import { callerIdentity } from "./identity.ts";
import { keyFromHeader } from "./key-header.ts";
import { classifyResponse, refusalResponse, replayResponse } from "./response.ts";

export function httpSource(event: HttpEvent, method: string, settings: Settings): Source {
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
    classify: classifyResponse,
    // The query of a `Location` can be a credential, as in a presigned URL.
    loggable: (location) => location.split(/[?#]/)[0],
    respond(outcome) {
      if (outcome.kind === "replay") return replayResponse(outcome.result, event);
      if (outcome.kind === "refused") return refusalResponse(outcome.refusal, event, settings.mismatchStatus);
      return returnOrThrow(outcome);
    },
  };
}
