// A custom `timeoutEarlyResponse` reaches the hooks as if the handler had returned it. Middy picks between the two with
// `Promise.race`, in the tick in which it calls the handler, and that call is the only place where a middleware can see both.
import { type Context, currentContext } from "../../watch/context.ts";

/** For each run whose handler may be called in this tick, the last race that was begun in its context. */
const lastRaces = new Map<Context, unknown[] | undefined>();

export class TimeoutRace {
  readonly #context: Context;
  readonly #onHandlerEnded: () => void;
  #timerGave: { response: unknown } | undefined;

  constructor(context: Context, onHandlerEnded: () => void) {
    this.#context = context;
    this.#onHandlerEnded = onHandlerEnded;
  }

  /** Looks at the races of the rest of this tick. */
  listen(): void {
    const context = this.#context;
    if (lastRaces.has(context)) return;
    if (!lastRaces.size) spyOnRaces();
    lastRaces.set(context, undefined);
    queueMicrotask(() => {
      const racers = lastRaces.get(context);
      lastRaces.delete(context);
      if (!lastRaces.size) stopSpying();
      if (racers?.length === 2) this.#follow(racers);
    });
  }

  /** Whether `response` came from Middy's timer, while the handler still runs. */
  wasLostWith(response: unknown): boolean {
    return this.#timerGave !== undefined && this.#timerGave.response === response;
  }

  #follow([handler, timer]: unknown[]): void {
    let hasHandlerEnded = false;
    let hasTimerFired = false;
    const onHandler = (): void => {
      hasHandlerEnded = true;
      if (hasTimerFired) this.#onHandlerEnded();
    };
    const onTimer = (gave?: { response: unknown }): void => {
      hasTimerFired = true;
      if (!hasHandlerEnded) this.#timerGave = gave;
    };
    Promise.resolve(handler).then(onHandler, onHandler);
    Promise.resolve(timer).then(
      (response) => onTimer({ response }),
      () => onTimer(),
    );
  }
}

let realRace = Promise.race;

function spyOnRaces(): void {
  const real = Promise.race;
  realRace = real;
  Promise.race = function (this: PromiseConstructor, racers: Iterable<unknown>) {
    const context = currentContext();
    if (context && lastRaces.has(context) && Array.isArray(racers)) lastRaces.set(context, racers);
    return real.call(this, racers as unknown[]);
  };
}

function stopSpying(): void {
  Promise.race = realRace;
}
