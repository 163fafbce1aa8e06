// Capture reads and answers DynamoDB's JSON, in which binary values are base64. The kit's client wants bytes.
import type { AttributeValue, TransactWriteItem } from "@aws-sdk/client-dynamodb";
import type { Item } from "../../format/item.ts";
import type { Commit, WireInput, WireItem } from "../expressions/index.ts";

const MEMBERS_WITH_VALUES = ["Item", "Key", "ExpressionAttributeValues"];

export function sdkItem(item: WireItem): Item {
  return mapValues(item, sdkValue);
}

export function sdkAction(commit: Commit): TransactWriteItem {
  const sdkMember = (member: unknown, name: string): unknown =>
    MEMBERS_WITH_VALUES.includes(name) ? sdkItem(member as WireItem) : member;
  return mapValues(commit as Record<string, WireInput>, (write) => mapValues(write, sdkMember));
}

export function wireBody(body: string | Uint8Array): WireInput {
  return JSON.parse(typeof body === "string" ? body : new TextDecoder().decode(body));
}

function sdkValue(value: WireItem[string]): AttributeValue {
  const bytesOf = (text: string): Buffer => Buffer.from(text, "base64");
  if (value.B !== undefined) return { B: bytesOf(value.B) };
  if (value.BS) return { BS: value.BS.map(bytesOf) };
  if (value.L) return { L: value.L.map(sdkValue) };
  return value.M ? { M: sdkItem(value.M) } : (value as AttributeValue);
}

function mapValues<From, To>(object: Record<string, From>, map: (value: From, name: string) => To): Record<string, To> {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [name, map(value, name)]));
}
