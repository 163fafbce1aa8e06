import type { Untyped } from "../../base/checks.ts";
import type { WireInput, WriteAction } from "../expressions/index.ts";

export interface Write {
  action: WriteAction;
  input: WireInput;
  table: string;
}

const SINGLE: Record<string, WriteAction> = { PutItem: "Put", UpdateItem: "Update", DeleteItem: "Delete" };
const IN_BATCH: Record<string, WriteAction> = { PutRequest: "Put", DeleteRequest: "Delete" };
const MOST_IN_BATCH = 25;

export function isWrite(operation: string): boolean {
  return operation in SINGLE || operation === "TransactWriteItems" || operation === "BatchWriteItem";
}

/** Splits a request into one write for each item. Gives `undefined` for one that only DynamoDB can answer. */
export function writesOf(operation: string, body: WireInput): Write[] | undefined {
  const single = SINGLE[operation];
  const writes = single ? [write(single, body)] : manyWrites(operation, body);
  return writes.length && writes.every((one) => one !== undefined) ? writes : undefined;
}

function manyWrites(operation: string, body: Untyped): (Write | undefined)[] {
  // The SDK makes a token up when the handler gives none.
  const { TransactItems = [], RequestItems = {}, ClientRequestToken: _token, ...others } = body;
  if (Object.values(others).some((value) => value !== "NONE")) return [];
  if (operation === "TransactWriteItems") {
    return TransactItems.map((member: object) => {
      const [action, input] = onlyEntry(member);
      return write(action as WriteAction, input);
    });
  }
  const writes = Object.entries<object[]>(RequestItems).flatMap(([TableName, members]) =>
    // DynamoDB refuses a table without writes.
    (members.length ? members : [{}]).map((member) => {
      const [name = "", input] = onlyEntry(member);
      return write(IN_BATCH[name], { ...input, TableName });
    }),
  );
  return writes.length > MOST_IN_BATCH ? [] : writes;
}

function onlyEntry(member: object | null): [string?, WireInput?] {
  const entries = Object.entries(member ?? {});
  return entries.length === 1 ? (entries[0] as [string, WireInput]) : [];
}

function write(action: WriteAction | undefined, input: WireInput | undefined): Write | undefined {
  return action && typeof input?.TableName === "string" ? { action, input, table: input.TableName } : undefined;
}
