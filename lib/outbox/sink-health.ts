import type { SinkFailure } from "./sinks/sink.ts";
import type { OutboxItem } from "./table.ts";

/** So many failures without one success are taken for an outage, unless each is known to be its event's fault. */
const OUTAGE_FROM_FAILURES = 10;

/** What one run has seen of one sink. It tells an outage, which parks nothing, from events that are poison. */
export class SinkHealth {
  #accepted = 0;
  #outages = 0;
  #unexplained = 0;

  get accepted(): number {
    return this.#accepted;
  }

  /** The sink has said so again and again. */
  get isDown(): boolean {
    return !this.#accepted && this.#outages >= OUTAGE_FROM_FAILURES;
  }

  note(item: OutboxItem, failure: SinkFailure | undefined): void {
    if (!failure) this.#accepted++;
    else if (failure.isOutage) this.#outages++;
    else if (!isPoison(item, failure)) this.#unexplained++;
  }

  isOutage(item: OutboxItem, failure: SinkFailure): boolean {
    if (failure.isOutage) return true;
    return !isPoison(item, failure) && !this.#accepted && this.#outages + this.#unexplained >= OUTAGE_FROM_FAILURES;
  }
}

/** The sink says so, or the event has failed in this same way while others went through. */
function isPoison({ failedAlone, reason }: OutboxItem, failure: SinkFailure): boolean {
  return failure.isOutage === false || (failedAlone === true && reason === failure.reason);
}

/** Whether a failure beside other events' successes says anything of its event. A lost connection does not. */
export function singlesOut({ isOutage, reason }: SinkFailure): boolean {
  return !isOutage && !/^(E[A-Z_]+|UND_ERR\w+|status (429|5\d\d))$/.test(reason);
}
