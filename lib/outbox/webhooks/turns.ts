export interface TurnLimits {
  inAll: number;
  forEachLane: number;
}

interface Lane {
  running: number;
  waiting: (() => void)[];
}

/**
 * Runs work within two limits: in all, and for each lane. A free place goes to the lane that has the least running,
 * so lanes whose work hangs cannot keep the others waiting for more than one turn.
 */
export class Turns {
  readonly #limits: TurnLimits;
  readonly #lanes = new Map<string, Lane>();
  #running = 0;

  constructor(limits: TurnLimits) {
    this.#limits = limits;
  }

  async run<Result>(name: string, work: () => Promise<Result>): Promise<Result> {
    const lane = this.#lanes.get(name) ?? { running: 0, waiting: [] };
    this.#lanes.set(name, lane);
    await new Promise<void>((start) => {
      lane.waiting.push(start);
      // Not at once: all the work of one batch must be waiting before places are shared out.
      queueMicrotask(() => this.#startNext());
    });
    try {
      return await work();
    } finally {
      this.#running--;
      if (!--lane.running && !lane.waiting.length) this.#lanes.delete(name);
      this.#startNext();
    }
  }

  #startNext(): void {
    if (this.#running >= this.#limits.inAll) return;
    let next: [string, Lane] | undefined;
    for (const [name, lane] of this.#lanes) {
      if (lane.waiting.length && lane.running < (next?.[1].running ?? this.#limits.forEachLane)) next = [name, lane];
      if (next?.[1].running === 0) break;
    }
    if (!next) return;
    const [name, lane] = next;
    // To the back, so that lanes with equal claims alternate.
    this.#lanes.delete(name);
    this.#lanes.set(name, lane);
    this.#running++;
    lane.running++;
    lane.waiting.shift()?.();
  }
}
