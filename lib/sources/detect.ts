import type { Settings } from "../engine/options.ts";
import type { Source } from "../engine/source.ts";
import type { HttpEvent } from "./http/event.ts";
import { methodOf } from "./http/event.ts";
import { callerIdentity } from "./http/identity.ts";
import { httpSource } from "./http/source.ts";
import { eventSource } from "./messages/source.ts";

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
