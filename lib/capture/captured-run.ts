// One run of a handler under capture. Its writes stay pending until one of two things commits them: the response,
// or a call that must leave the process. The engine's `Watch` decides when.
import { channel } from "node:diagnostics_channel";
import type { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { errorName } from "../base/errors.ts";
import type { Captured } from "../engine/capture.ts";
import { thrown } from "../engine/outcome.ts";
import type { Obstacle, RunView } from "../engine/run-view.ts";
import type { Staged } from "../engine/transaction.ts";
import { dynamoDb } from "../store/client.ts";
import type { NotWritten } from "../store/key-table.ts";
import { RUNS_CHANNEL } from "../watch/context.ts";
import type { Answer, OutsideCall, RawResult, SdkCall } from "../watch/types.ts";
import { answerCall } from "./answer.ts";
import { Tables } from "./dynamodb/tables.ts";
import { type Capturing, eventIdsOf, fits, type PendingWrite, roomLeft } from "./pending.ts";

const TOO_MUCH = "is more than one transaction holds: 99 writes and 4 MB. Split the request.";

export class CapturedRun implements Captured, Capturing {
  readonly run: RunView;
  readonly client: DynamoDBClient;
  readonly tables: Tables;
  pending: PendingWrite[] = [];
  pendingCalls: string[] = [];
  sends = 0;
  isCapturing = true;
  readonly #staged: Staged;

  constructor(run: RunView, staged: Staged) {
    this.run = run;
    this.#staged = staged;
    this.client = dynamoDb(run.request.settings.client);
    this.tables = new Tables(this.client);
    channel(RUNS_CHANNEL).publish({});
  }

  whyNotOneTransaction(): string | undefined {
    return fits(this.pending, this.#staged.room) ? undefined : TOO_MUCH;
  }

  carry(_call: SdkCall, send: () => Promise<RawResult>): Promise<RawResult> {
    return send();
  }

  answer(call: SdkCall): Promise<Answer> {
    return answerCall(this, call);
  }

  keep(writes: PendingWrite[], callName: string): { why: string } | undefined {
    if (!fits([...this.pending, ...writes], this.#staged.room)) return { why: TOO_MUCH };
    this.pending.push(...writes);
    this.pendingCalls.push(callName);
    return undefined;
  }

  take(staged: Staged): Staged {
    const writes = this.pending;
    Object.assign(this, { isCapturing: false, pending: [], pendingCalls: [] });
    if (!writes.length) return staged;
    return {
      actions: [...staged.actions, ...writes.map(({ action }) => action)],
      eventIds: [...staged.eventIds, ...eventIdsOf(writes)],
      room: roomLeft(writes, staged.room),
      explain: (written) =>
        isLostRace(written, staged.actions.length) ? { kind: "lost-race" } : staged.explain(written),
    };
  }

  /** Made one by one, the writes give the handler the real error. */
  onRejected(error: unknown): Obstacle {
    const reason =
      `DynamoDB rejected the captured writes with ${errorName((error as Error).cause ?? error)}, so the handler runs ` +
      "again without capture. Check the writes, and that the function also has ConditionCheckItem on their tables.";
    const call = { name: "The handler's own writes", isRead: false, reason };
    return { kind: "restart", reason: "not_capturable", call, otherwise: thrown(error) };
  }

  onSteppedAside(call: OutsideCall): void {
    const reason = reasonFor(call);
    this.run.report("unprotected", { reason });
    channel(RUNS_CHANNEL).publish({ reason });
  }
}

/** `from` is the position of the first captured write in the transaction. */
function isLostRace(written: NotWritten, from: number): boolean {
  if (written.kind === "condition-failed") return written.failed.some(({ position }) => position >= from);
  return written.kind === "unavailable" && written.why === "conflict";
}

function reasonFor({ name, isRead, why, reason }: OutsideCall): string {
  const usual = isRead
    ? "reads while writes are pending, and one of them may be a lock. Read before writing, or inside `uncaptured`."
    : "cannot join the transaction. Guard it with `once.step`, or wrap it in `uncaptured` if it is safe to repeat.";
  return reason ?? `${name} ${why ?? usual}`;
}
