// A request that DynamoDB refuses changes nothing, so it need not end capturing. The error must be DynamoDB's own.
import type { CancellationReason, TransactWriteItem } from "@aws-sdk/client-dynamodb";
import type { SdkReply } from "../../watch/types.ts";
import { isMalformed, isTransactable, mayHaveSeveralFaults, type WriteAction } from "../expressions/index.ts";
import type { Capturing } from "../pending.ts";
import type { KitReply } from "./kit-call.ts";
import { pendingAt, placeOf } from "./places.ts";
import { rehearse, wasCancelled } from "./rehearsal.ts";
import { invalid } from "./replies.ts";
import { type ItemCall, isSingleWrite } from "./requests.ts";
import { sdkAction } from "./wire.ts";

const MOST_ACTIONS = 99;

/** For a write that the kit has found fault with. Rehearses it, and gives DynamoDB's error if there is one. */
export async function refusalOf(
  captured: Capturing,
  operation: string,
  calls: ItemCall[],
): Promise<SdkReply | undefined> {
  // A batch has errors of its own.
  if (operation === "BatchWriteItem" || calls.length > MOST_ACTIONS) return undefined;
  if (!calls.every((call) => isJudgedAlike(captured, call))) return undefined;
  // Of several faults, DynamoDB may name one for a write alone, and another for a member of a transaction.
  if (isSingleWrite(operation) && !calls.every((call) => hasOneFaultAtMost(captured, call))) return undefined;
  // An error that depends on what an item holds is a read of that item, and the commit would not check it.
  const mayRestOnItem = !captured.pendingCalls.length;
  if (!mayRestOnItem && !calls.some((call) => isMalformedCall(captured, call))) return undefined;

  // The empty rehearsal shows that the error is not about the key's own table.
  const [reply, control] = await Promise.all([rehearse(captured, calls.map(askedActionOf)), rehearse(captured, [])]);
  if (!wasCancelled(control) || reply.kind !== "failed") return undefined;
  const message = reply.name === "ValidationException" ? (reply.body.message ?? reply.body.Message) : undefined;
  const found = message ?? (mayRestOnItem && isSingleWrite(operation) ? messageAboutItem(reply) : undefined);
  return found === undefined ? undefined : invalid(`${found}`);
}

/** The handler's write as a member of a transaction. The SDK leaves out the parameters that a member does not have. */
export function askedActionOf({ action, input }: ItemCall): TransactWriteItem {
  return sdkAction({ [action]: input });
}

/** Whether DynamoDB would judge the write in a rehearsal as it would judge the handler's own call. */
function isJudgedAlike(captured: Capturing, call: ItemCall): boolean {
  const { isOrdinary, transactions } = captured.tables.knowledge.of(call.table);
  const takesTransactions = isOrdinary || [...transactions.values()].includes(true);
  const place = placeOf(captured, call);
  const isPending = place !== undefined && pendingAt(captured, place) !== undefined;
  return takesTransactions && !isPending && call.action !== "Get" && isTransactable(call.action, call.input);
}

function hasOneFaultAtMost({ tables }: Capturing, { input, table }: ItemCall): boolean {
  const schema = tables.schema(table);
  return schema !== undefined && !mayHaveSeveralFaults(input, schema);
}

function isMalformedCall({ tables }: Capturing, { action, input, table }: ItemCall): boolean {
  const schema = tables.schema(table);
  return schema !== undefined && isMalformed(action as WriteAction, input, schema);
}

/** What is a ValidationException for a write alone is a reason for cancelling a transaction. */
function messageAboutItem({ body }: KitReply): string | undefined {
  const [reason] = (body.CancellationReasons ?? []) as CancellationReason[];
  return reason?.Code === "ValidationError" ? reason.Message : undefined;
}
