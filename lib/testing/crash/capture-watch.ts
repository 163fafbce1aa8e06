import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { RUNS_CHANNEL } from "../../watch/context.ts";
import type { Reply } from "./outside-calls.ts";

/** What capture did in one run. */
export class CaptureWatch {
  /** `undefined` for a handler without capture. */
  verdict: { atomic: boolean; steppedAside?: string } | undefined;
  /** A retry met the record of an attempt that had stepped aside, and then died. */
  sawHeldKey = false;

  async during(work: () => Promise<void>): Promise<void> {
    const hear = (message: unknown): void => {
      const { reason } = message as { reason?: string };
      if (reason && !this.verdict?.steppedAside) this.verdict = { atomic: false, steppedAside: reason };
      this.verdict ??= { atomic: true };
    };
    subscribe(RUNS_CHANNEL, hear);
    await work().finally(() => unsubscribe(RUNS_CHANNEL, hear));
  }

  /** DynamoDB returns the record that made a reservation fail. A shared table puts a prefix before its names. */
  see({ status, body }: Reply): void {
    if (!this.verdict || status !== 400) return;
    const leaseEndsAtMs = Number(/leaseEndsAtMs":\{"N":"(\d+)"/.exec(`${body}`)?.[1]);
    const signs = ['status":{"S":"processing"}', 'afterCrash":{"S":"hold"}', '"stepped_aside"'];
    this.sawHeldKey ||= leaseEndsAtMs <= Date.now() && signs.every((sign) => body.includes(sign));
  }
}
