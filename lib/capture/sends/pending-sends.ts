// The sends of one run. Each commits as outbox entries where the publisher can make it, and otherwise as a debt.
import type { Settings } from "../../engine/options.ts";
import { retryLater } from "../../engine/outcome.ts";
import type { Obstacle } from "../../engine/run-view.ts";
import type { OwedSend } from "../../format/record.ts";
import { derivedId, MAX_STEPS_BYTES } from "../../format/record.ts";
import type { Answer, SdkCall, SdkReply } from "../../watch/types.ts";
import { sharesIdentity } from "../identity.ts";
import type { Capturing } from "../pending.ts";
import { type AcceptedCall, acceptCall } from "./accept.ts";
import { forwardedItems } from "./forward.ts";
import { MadeUpIds } from "./made-up-ids.ts";
import { bodyOf, owedSend } from "./owed.ts";
import { CannotWait, demand } from "./rules.ts";
import { expectSend, refusalBy } from "./sender.ts";
import type { EntryReply } from "./wire.ts";

const MOST_OPERATIONS = 1000;
const NEEDS_REAL_ID = "the handler uses the id of its message, which only the service can give";

/** For each handler, the operations that have let a made-up id out. */
const needingRealIds = new WeakMap<Settings["habits"], Set<string>>();

export class PendingSends {
  /** Those that the kit itself is to make. */
  #owed: OwedSend[] = [];
  /** Of every call as the handler made it, since what is kept of a send holds its own id. */
  readonly #bodies: string[] = [];
  #messages = 0;
  readonly #ids = new MadeUpIds();
  readonly #captured: Capturing;

  constructor(captured: Capturing) {
    this.#captured = captured;
  }

  async answer(call: SdkCall): Promise<Answer> {
    try {
      return await this.#keep(call);
    } catch (error) {
      if (!(error instanceof CannotWait)) throw error;
      return {
        reason: `${call.operation} cannot wait for the commit, since ${error.message}. Change that, or use \`once.emit\`.`,
      };
    }
  }

  take(): OwedSend[] {
    return this.#owed.splice(0);
  }

  /** `leaving` is all else that the commit would let out. */
  obstacleToCommit(leaving: unknown[]): Obstacle | undefined {
    return this.#ids.areIn([...leaving, this.#bodies]) ? this.#restart() : undefined;
  }

  /** From then on nothing could be taken back, and the handler could put an id that it has read anywhere. */
  obstacleToSteppingAside(): Obstacle | undefined {
    return this.#ids.wasRead ? this.#restart() : undefined;
  }

  async #keep(call: SdkCall): Promise<Answer> {
    const captured = this.#captured;
    const { request, attempt } = captured.run;
    const { settings, scope, trace, invocation } = request;
    // Stepping aside commits sends before the key completes, so a later attempt must not come to the same ids.
    const newId = (): string =>
      derivedId(attempt.record, "event", `send ${attempt.record.attempt} ${this.#messages++}`);
    const region = await call.client.config.region();
    const { "content-type": contentType, ...headers } = call.request.headers;
    const traceHeader = Object.entries(headers).find(([name]) => name.toLowerCase() === "x-amzn-trace-id")?.[1];
    const accepted = acceptCall({ ...call, region, contentType }, newId);
    if (!accepted) return {};
    demand(!needingRealIds.get(settings.habits)?.has(scope.operation), NEEDS_REAL_ID);
    const isKits = await sharesIdentity(captured.client, call.request, call.client);
    demand(isKits, "it has another region or credentials than the kit");
    if (!captured.isCapturing || call.signal?.aborted) return {};

    this.#bodies.push(bodyOf(call));
    const TableName = settings.outboxTable ?? process.env.OUTBOX_TABLE;
    const origin = { scope, trace, traceHeader, region, functionArn: invocation.functionArn };
    const items = TableName ? forwardedItems(accepted.messages, origin) : undefined;
    if (!items) return this.#owe(call, accepted);
    const entries = items.map((Item) => ({ action: { Put: { TableName, Item } }, eventId: Item.pk?.S }));
    return (
      captured.keep(entries, `${call.operation} on ${call.clientName.replace(/Client$/, "")}`) ??
      this.#followed(accepted.reply, [])
    );
  }

  #owe(call: SdkCall, { messages, reply }: AcceptedCall): Answer {
    const { request, attempt } = this.#captured.run;
    demand(!request.isKeyless, "the request has no key, so no retry would make it after a crash");
    demand(
      request.settings.afterCrash !== "hold",
      '`afterCrash: "hold"` allows no second run, should the handler need its id',
    );
    const send = owedSend(call, messages);
    const refusal = send.destinations.map(refusalBy).find(Boolean);
    demand(!refusal, `its destination has refused an earlier send with ${refusal}`);
    const bytes = Buffer.byteLength(JSON.stringify([attempt.record.steps, this.#owed, send]));
    demand(bytes <= MAX_STEPS_BYTES, "a record holds 100 KB of sends and steps' results");
    const notKept = this.#captured.keep([], send.name);
    if (notKept) return notKept;

    this.#owed.push(send);
    const real: EntryReply[] = [];
    expectSend(send, call.client.config.requestHandler, (position, sent) => {
      real[position] = sent;
    });
    return this.#followed(reply, real);
  }

  #followed(reply: SdkReply, real: EntryReply[]): SdkReply {
    // A run that is stopped under "hold" would hold its key. Only the outbox takes its sends.
    if (this.#captured.run.request.settings.afterCrash === "hold") return reply;
    return { ...reply, onOutput: (output) => this.#ids.follow(output, real) };
  }

  /** Nothing has left yet. The next run steps aside at its first send, and so do this process's later ones. */
  #restart(): Obstacle {
    const { run } = this.#captured;
    const { settings, scope } = run.request;
    const operations = needingRealIds.get(settings.habits) ?? new Set();
    if (operations.size >= MOST_OPERATIONS) operations.clear();
    needingRealIds.set(settings.habits, operations.add(scope.operation));
    const otherwise = retryLater("outcome_unknown", "This request was stopped before it had changed anything.");
    // Where the next run is the client's retry, it may reach another process, which only the record can tell.
    const call = run.request.runsOnce
      ? { name: "A send", isRead: false, why: `cannot wait, since ${NEEDS_REAL_ID}.` }
      : undefined;
    return { kind: "restart", reason: "needs_message_id", call, otherwise };
  }
}
