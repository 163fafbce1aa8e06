import { isBlind, type WireInput, type WriteAction } from "../expressions/index.ts";

/** What a request asks of one item. */
export interface ItemCall {
  action: WriteAction | "Get";
  input: WireInput;
  table: string;
}

interface ManyWrites {
  TransactItems?: object[];
  RequestItems?: Record<string, object[]>;
  ClientRequestToken?: string;
}

const SINGLE: Record<string, WriteAction> = { PutItem: "Put", UpdateItem: "Update", DeleteItem: "Delete" };
const IN_BATCH: Record<string, WriteAction> = { PutRequest: "Put", DeleteRequest: "Delete" };
const MOST_IN_BATCH = 25;

export function isSingleWrite(operation: string): boolean {
  return operation in SINGLE;
}

export function isWrite(operation: string): boolean {
  return isSingleWrite(operation) || operation === "TransactWriteItems" || operation === "BatchWriteItem";
}

/** Whether the call's answer depends on what the table holds. */
export function needsItem({ action, input }: ItemCall): boolean {
  return action === "Get" || !isBlind(action, input);
}

/** Splits a request into one call for each item. Gives `undefined` for one that only DynamoDB can answer. */
export function itemCallsOf(operation: string, body: WireInput): ItemCall[] | undefined {
  const single = operation === "GetItem" ? "Get" : SINGLE[operation];
  const calls = single ? [itemCall(single, body)] : manyWrites(operation, body);
  return calls.length && calls.every((one) => one !== undefined) ? calls : undefined;
}

function manyWrites(operation: string, body: ManyWrites): (ItemCall | undefined)[] {
  // The SDK makes a token up when the handler gives none.
  const { TransactItems = [], RequestItems = {}, ClientRequestToken: _token, ...others } = body;
  if (Object.values(others).some((value) => value !== "NONE")) return [];
  if (operation === "TransactWriteItems") {
    return TransactItems.map((member: object) => {
      const [action, input] = onlyEntry(member);
      return itemCall(action as WriteAction, input);
    });
  }
  const writes = Object.entries<object[]>(RequestItems).flatMap(([TableName, members]) =>
    // DynamoDB refuses a table without writes.
    (members.length ? members : [{}]).map((member) => {
      const [name = "", input] = onlyEntry(member);
      return itemCall(IN_BATCH[name], { ...input, TableName });
    }),
  );
  return writes.length > MOST_IN_BATCH ? [] : writes;
}

function onlyEntry(member: object | null): [string?, WireInput?] {
  const entries = Object.entries(member ?? {});
  return entries.length === 1 ? (entries[0] as [string, WireInput]) : [];
}

function itemCall(action: ItemCall["action"] | undefined, input: WireInput | undefined): ItemCall | undefined {
  return action && typeof input?.TableName === "string" ? { action, input, table: input.TableName } : undefined;
}
