import type { Untyped } from "../../base/checks.ts";
import { traceContext } from "../../base/trace.ts";
import type { Settings } from "../../engine/options.ts";
import { returnOrThrow } from "../../engine/outcome.ts";
import type { Source } from "../../engine/source.ts";
import { payloadOf } from "./body.ts";
import { type HttpEvent, headerValues, queryOf, routeOf } from "./event.ts";
import { callerOf } from "./identity.ts";
import { keyFromHeader } from "./key-header.ts";
import { classifyResponse, refusalResponse, replayResponse, statusOfError } from "./response.ts";

export function httpSource(event: HttpEvent, method: string, settings: Settings): Source {
  const { route, resource } = routeOf(event);
  const { query, lost } = queryOf(event);
  const { tenant, tenantDoubt, former, marks = {} } = callerOf(event);
  const { apiId, stage } = event.requestContext ?? {};
  marks["payload query"] = lost;
  marks.route = [apiId, stage, method, route, resource, ...headerValues(event, "host").slice(0, 1)];
  return {
    event,
    tenant,
    tenantDoubt,
    former,
    marks,
    isHttp: true,
    hasClient: true,
    maxKeyLength: 255,
    payload: () => payloadOf(event, { method, query }),
    key: () => keyFromHeader(headerValues(event, "idempotency-key")),
    keyHint: "Send an Idempotency-Key header.",
    operation: `${method} ${route}`,
    resource,
    trace: traceContext(headerValues(event, "traceparent")[0], headerValues(event, "tracestate")[0]),
    classify: classifyResponse,
    statusOfError,
    // The query of a `Location` can be a credential, as in a presigned URL.
    loggable: (location) => location.split(/[?#]/)[0],
    mendRedacted(redacted: Untyped, result: Untyped) {
      // Without its status, a 402 would be replayed as a 200.
      if (!result?.statusCode || redacted?.statusCode) return redacted;
      return { ...(typeof redacted === "object" ? redacted : { body: `${redacted}` }), statusCode: result.statusCode };
    },
    respond(outcome) {
      if (outcome.kind === "replay") return replayResponse(outcome.result, event);
      if (outcome.kind === "refused") return refusalResponse(outcome.refusal, event, settings.mismatchStatus);
      return returnOrThrow(outcome);
    },
  };
}
