import { mustBe, type Untyped } from "../base/checks.ts";
import { invocationOf, type LambdaContext } from "../base/invocation.ts";
import { enclosingRun } from "../engine/current.ts";
import type { IdempotencyOptions } from "../engine/options.ts";
import { runOnce } from "../engine/protocol.ts";
import { FROM_CALLER } from "../engine/source.ts";
import { callSource } from "../sources/call.ts";
import { adapterSettings } from "./settings.ts";

type FromCall<This, Args extends unknown[]> = (this: This, ...args: Args) => string | number | undefined;

/** `schema` and `fingerprint` are given the arguments as one array. */
interface FunctionOptions<This, Args extends unknown[]>
  extends Omit<IdempotencyOptions<never, Args>, "operation" | "key" | "tenant" | "resource" | "mismatchStatus"> {
  /** Names the function in the table. Functions that share it share their keys. */
  operation: string;
  key: FromCall<This, Args>;
  /** Required outside a protected request. Without it, a key that was used in one user's request is refused in another's. */
  tenant?: FromCall<This, Args>;
  /** Default: none. */
  resource?: FromCall<This, Args>;
}

/**
 * Protects any async function or method. Its arguments are the payload, and its result is replayed with its types.
 * Refusals are thrown. Inside another protected request it has its own key, and commits when it returns.
 *
 * @example
 * ```ts
 * import { currentRequest, idempotentFunction } from "lambda-idempotency-kit";
 *
 * export const refund = idempotentFunction(
 *   async (orderId: string, cents: number) => {
 *     currentRequest().put({ TableName: "Refunds", Item: { orderId, cents } });
 *     return { refunded: cents };
 *   },
 *   { operation: "orders.refund", key: (orderId) => orderId },
 * );
 * ```
 */
export function idempotentFunction<This, Args extends unknown[], Result>(
  fn: (this: This, ...args: Args) => Result,
  options: NoInfer<FunctionOptions<This, Args>>,
): (this: This, ...args: Args) => Promise<Awaited<Result>> {
  if (typeof fn !== "function") throw mustBe("fn", "a function");
  if (!options?.operation) throw mustBe("operation", 'a name for the function, such as "orders.refund"');
  if (!options.key) throw mustBe("key", "a function of the arguments");
  const settings = adapterSettings(options as Untyped);
  for (const name of ["key", "tenant", "resource"] as const) {
    const option: Untyped = options[name];
    if (option && !(FROM_CALLER in option)) settings[name] = ({ ask }) => ask(option);
  }

  async function protectedFunction(this: This, ...args: Args): Promise<Untyped> {
    const context = args.find(isLambdaContext);
    const invocation = (!context && enclosingRun()?.request.invocation) || invocationOf(context);
    // The context is new on every invocation, so no retry would match.
    const input = args.map((arg) => (arg === context ? undefined : arg));
    // Before a rerun, capture undoes what the function did to this event. `this` is shared, so it is kept out.
    const event = { args, ask: (option: FromCall<This, Args>) => option.apply(this, args) };
    const source = callSource(event, input, settings, enclosingRun() !== undefined);
    return source.respond(await runOnce({ settings, source, invocation }, () => fn.apply(this, args)));
  }
  // Express, Lambda and others read `length`.
  return Object.defineProperties(protectedFunction, { name: { value: fn.name }, length: { value: fn.length } });
}

function isLambdaContext(arg: unknown): arg is LambdaContext {
  return typeof (arg as LambdaContext | undefined)?.getRemainingTimeInMillis === "function";
}
