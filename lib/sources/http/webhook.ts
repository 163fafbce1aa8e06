import type { Scope } from "../../base/key.ts";
import { MESSAGE_TTL_SECONDS } from "../../base/time.ts";
import type { Settings } from "../../engine/options.ts";
import type { EarlierReading, Source } from "../../engine/source.ts";
import { payloadOf } from "./body.ts";
import type { HttpEvent } from "./event.ts";

const DEFAULT_OPERATION = "webhook";

interface Delivery {
  /** The same event as an ordinary request. */
  http: Source;
  request: HttpEvent;
  /** From `verify`. */
  id: string;
  functionName: string | undefined;
  /** The `key` option, by which release 0.1 stored a webhook. */
  earlierKey?: Settings["key"];
}

/** No signature covers the path, the query or the caller. Anyone can send a signed body again with others, so none counts. */
export function webhookSource({ http, request, id, functionName, earlierKey }: Delivery, settings: Settings): Source {
  function earlier(scope: Scope): EarlierReading[] {
    const payload = http.payload();
    const earlierScope: Partial<Scope> = {
      tenant: settings.tenant ? scope.tenant : (http.caller?.identity ?? ""),
      operation: settings.operation ?? http.operation,
      resource: settings.resource ? scope.resource : http.resource,
      key: `${earlierKey?.(http.event, payload.input ?? {}) ?? id}`,
    };
    return [{ scope: earlierScope, payload }];
  }

  return {
    ...http,
    caller: undefined,
    operation: DEFAULT_OPERATION,
    resource: "",
    key: () => id,
    payload: () => payloadOf(request, { method: "POST", query: [] }),
    // Two receivers may each be sent an event, and the second must not take the first one's work for its own.
    marks: settings.operation ? [] : [{ name: "receiver", fact: "function", option: "operation", value: functionName }],
    earlier,
    // A sender retries for days, and tells nobody of a failure.
    hasClient: false,
    ttlSeconds: MESSAGE_TTL_SECONDS,
  };
}
