// Answers the handler's DynamoDB calls in process. Other calls of the same run go on during each `await` here, so
// whatever depends on the pending writes is decided after the last one.
import { errorName } from "../../base/errors.ts";
import { shortName } from "../../watch/aws.ts";
import { shared } from "../../watch/context.ts";
import type { Answer } from "../../watch/types.ts";
import type { Applied, ConditionFailed, TableSchema, WireInput, WireItem } from "../expressions/index.ts";
import { evaluateBlindWrite, evaluateWrite, isBlind, locate } from "../expressions/index.ts";
import type { Capturing, PendingWrite } from "../pending.ts";
import { guardOfFailure } from "./failed-guard.ts";
import { conditionFailed, success, transactionCancelled } from "./replies.ts";
import { type Write, writesOf } from "./requests.ts";
import { sdkAction } from "./wire.ts";

const SECOND_WRITE = "touches an item that this request has already written. Merge the two writes into one.";
const CHANGE_IT = "Change the call, or stage the write with `once`.";

export async function answerWrite(
  captured: Capturing,
  operation: string,
  body: WireInput,
  signal?: AbortSignal,
): Promise<Answer> {
  const writes = writesOf(operation, body);
  if (!writes) return { why: `is malformed, or asks for figures that only DynamoDB has. ${CHANGE_IT}` };
  const needsItem = ({ action, input }: Write): boolean => !isBlind(action, input);
  const { hasOtherConnection = false } = shared();
  if (hasOtherConnection && writes.some(needsItem)) {
    return {
      why:
        "could lose a race, and this process has used a connection that is not HTTP/1, whose calls cannot be taken back. " +
        "Use that only inside `uncaptured`, or stage the write with `once`.",
    };
  }

  const sharesTable = (write: Write): boolean =>
    pendingIn(captured, write.table).length > 0 ||
    writes.some((other) => other !== write && other.table === write.table);
  // A bad key that only the commit finds abandons the run, and failing its next query would break a driver's connection.
  const needsSchema = (write: Write): boolean => needsItem(write) || sharesTable(write) || hasOtherConnection;
  const undescribed = (): Write[] =>
    writes.filter((write) => !captured.tables.schema(write.table) && needsSchema(write));
  let items: (WireItem | undefined)[] = [];
  try {
    if (writes.some(needsItem)) {
      await Promise.all(undescribed().map(({ table }) => captured.tables.describe(table)));
      if (repeatsItem(captured, writes)) return { why: SECOND_WRITE };
      items = await Promise.all(
        writes.map((write) => {
          const key = needsItem(write) && placeOf(captured, write.input)?.key;
          return key ? captured.tables.read(write.table, key, signal) : undefined;
        }),
      );
    }
    while (undescribed().length) await Promise.all(undescribed().map(({ table }) => captured.tables.describe(table)));
  } catch (error) {
    return unreadable(error);
  }
  if (!captured.isCapturing || signal?.aborted) return {};
  if (repeatsItem(captured, writes)) return { why: SECOND_WRITE };

  const results: (Applied | ConditionFailed)[] = [];
  for (const [at, write] of writes.entries()) {
    const schema = captured.tables.schema(write.table);
    const result = needsItem(write)
      ? evaluateWrite(write.action, write.input, items[at], schema as TableSchema)
      : evaluateBlindWrite(write.action, write.input, schema);
    if (result.kind === "unsure") return { why: `cannot be answered in process: ${result.reason}. ${CHANGE_IT}` };
    results.push(result);
  }

  const [first] = results;
  const callName = `${operation} on ${[...new Set(writes.map(({ table }) => shortName(table)))].join(", ")}`;
  if (results.every((result) => result.kind === "applied")) {
    const kept = results.map(({ commit, readBack }, at) => ({
      action: sdkAction(commit),
      input: writes[at]?.input,
      readBack,
    }));
    const members = operation === "BatchWriteItem" ? { UnprocessedItems: {} } : { Attributes: results[0]?.attributes };
    return captured.keep(kept, callName) ?? success(members);
  }
  // With nothing pending, a failed condition is an ordinary read: it was true of the table at that moment.
  const isTransaction = operation === "TransactWriteItems";
  const failure = isTransaction ? transactionCancelled(results) : conditionFailed(first as ConditionFailed);
  if (!captured.pending.length) return failure;
  const guard = !isTransaction && guardFor(captured, writes[0] as Write, items[0]);
  if (!guard) return { why: "fails a condition while other writes are pending. Put them all in one transaction." };
  return captured.keep([guard], callName) ?? failure;
}

/** Only the first get is answered. A handler that asks again may be waiting for someone else to change the item. */
export async function answerGet(captured: Capturing, input: WireInput, signal?: AbortSignal): Promise<Answer> {
  const table = `${input.TableName}`;
  if (!pendingIn(captured, table).length) return {};
  try {
    if (!captured.tables.schema(table)) await captured.tables.describe(table);
  } catch (error) {
    return unreadable(error);
  }
  const id = placeOf(captured, input)?.id;
  const written = captured.pending.find(
    (write) => write.input?.TableName === table && placeOf(captured, write.input)?.id === id,
  );
  if (!captured.isCapturing || signal?.aborted || id === undefined || !written?.readBack) return {};
  const read = written.readBack(input, captured.tables.schema(table) as TableSchema);
  if (read.kind === "unsure") return { why: `cannot be answered in process: ${read.reason}. ${CHANGE_IT}` };
  Object.assign(written, { action: sdkAction(read.commit), readBack: undefined });
  return success({ Item: read.item });
}

function guardFor(captured: Capturing, { input, table }: Write, item: WireItem | undefined): PendingWrite | undefined {
  const key = placeOf(captured, input)?.key;
  const guard = key && guardOfFailure(input, key, item, captured.tables.schema(table) as TableSchema);
  return guard && { action: sdkAction(guard), input };
}

function repeatsItem(captured: Capturing, writes: Write[]): boolean {
  const inputs = captured.pending.flatMap(({ input }) => (input ? [input] : []));
  const earlier = inputs.length;
  inputs.push(...writes.map(({ input }) => input));
  const ids = inputs.map((input) => placeOf(captured, input)?.id);
  return inputs.some(
    (input, at) =>
      at >= earlier &&
      inputs.slice(0, at).some(({ TableName }, before) => {
        // A name and an ARN may or may not be one table.
        if (TableName !== input.TableName) return shortName(TableName) === shortName(input.TableName);
        return ids[at] !== undefined && ids[at] === ids[before];
      }),
  );
}

/** Each new write asks again where every pending one goes. */
const places = new WeakMap<WireInput, ReturnType<typeof locate>>();

function placeOf(captured: Capturing, input: WireInput): { key: WireItem; id: string } | undefined {
  const schema = captured.tables.schema(`${input.TableName}`);
  if (schema && !places.has(input)) places.set(input, locate(input, schema));
  const place = places.get(input);
  return place?.kind === "located" ? place : undefined;
}

function pendingIn(captured: Capturing, table: string): PendingWrite[] {
  return captured.pending.filter(({ input }) => input?.TableName === table);
}

function unreadable(error: unknown): Answer {
  const name = errorName(error);
  const cure = /AccessDenied/.test(name)
    ? "Grant the function GetItem and DescribeTable"
    : "Check the table and the item";
  return { why: `needs a read by the kit, which failed with ${name}. ${cure}.` };
}
