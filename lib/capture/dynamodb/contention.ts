// A transaction on a busy item loses races, and fails the item's other writers. Plain writes to it do neither.
import type { TransactWriteItem } from "@aws-sdk/client-dynamodb";

const LOSSES_TO_STEP_ASIDE = 2;
const REMEMBER_MS = 60_000;
const MOST_ITEMS = 1000;

/** Notes a loss at the item of a captured action. */
const lossNoters = new WeakMap<TransactWriteItem, () => void>();

/** A conflict counts even if the commit is sent again and gets through, since it shows that others are failing too. */
export function noteConflicts(actions: TransactWriteItem[]): void {
  for (const action of actions) lossNoters.get(action)?.();
}

/** The items at which this process has lately lost races. */
export class Contention {
  readonly #losses = new Map<string, { count: number; untilMs: number }>();

  /** From here on, a conflict on `action` counts against its item. */
  follow(action: TransactWriteItem, itemId: string): void {
    lossNoters.set(action, () => this.noteLoss(itemId));
  }

  /** One loss may be chance, and is answered by running again. A loss that `failsRequest` is one too many. */
  noteLoss(itemId: string, failsRequest = false): void {
    const count = this.#lossesAt(itemId) + (failsRequest ? LOSSES_TO_STEP_ASIDE : 1);
    // A map keeps its keys in the order of their insertion, so the first is the stalest.
    this.#losses.delete(itemId);
    this.#losses.set(itemId, { count, untilMs: Date.now() + REMEMBER_MS });
    if (this.#losses.size > MOST_ITEMS) this.#losses.delete(this.#losses.keys().next().value as string);
  }

  isContended(itemId: string): boolean {
    return this.#lossesAt(itemId) >= LOSSES_TO_STEP_ASIDE;
  }

  #lossesAt(itemId: string): number {
    const losses = this.#losses.get(itemId);
    return losses && Date.now() < losses.untilMs ? losses.count : 0;
  }
}
