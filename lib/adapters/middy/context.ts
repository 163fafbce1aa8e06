// A middleware does not call the handler, so it cannot put an async context round that call. But Middy reads
// `request.context` just before it calls the handler, in the same tick, and a getter there can enter one.
import { type Context, currentContext, inContext, shared } from "../../watch/context.ts";
import type { MiddyRequest } from "./request.ts";

export interface HandlerContext {
  /** Whether the code that is running has the run's context. In an `after` hook, that shows that the handler had it. */
  isEntered(): boolean;
  /** The hooks outside the kit's are no part of the run. Call it in the same tick as Middy's own code. */
  leave(): void;
}

/** A context reaches only the promises that are made once the storage is enabled, so that happens at load. */
export function enableContexts(): void {
  inContext({}, () => {});
}

export function enterBeforeHandler(request: MiddyRequest, context: Context, onEnter: () => void): HandlerContext {
  const storage = shared().context;
  const outer = currentContext();
  let lambdaContext = request.context;
  let hasLeft = false;
  Object.defineProperty(request, "context", {
    get() {
      if (hasLeft) return lambdaContext;
      // A hook may read this inside `uncaptured`, or inside a step, and must stay there.
      if (currentContext()?.once !== context.once) storage.enterWith(context);
      onEnter();
      return lambdaContext;
    },
    set(value) {
      lambdaContext = value;
    },
  });
  return {
    isEntered: () => currentContext() === context,
    leave() {
      hasLeft = true;
      if (currentContext() === context) storage.enterWith(outer);
    },
  };
}
