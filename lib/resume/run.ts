import type { LambdaContext } from "../base/invocation.ts";
import type { ResumerObservation } from "../base/observe.ts";
import type { Ages } from "./schedule.ts";

/** One run of the resumer, as the work on each key sees it. */
export interface Run extends Ages {
  context: LambdaContext | undefined;
  /** How long a try that starts now may take. */
  tryMs(): number;
  report(seen: ResumerObservation): void;
}
