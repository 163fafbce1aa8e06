// Capture reads and answers DynamoDB's JSON, in which binary values are base64. The kit's client wants bytes.
import type { AttributeValue, TransactWriteItem } from "@aws-sdk/client-dynamodb";
import type { Untyped } from "../../base/checks.ts";
import type { Item } from "../../format/item.ts";
import type { Commit, WireItem } from "../expressions/index.ts";

export function wireItem(item: Item): WireItem {
  return withBinaries(item, (bytes: Uint8Array) => Buffer.from(bytes).toString("base64"));
}

export function sdkItem(item: WireItem): Item {
  return withBinaries(item, (text: string) => Buffer.from(text, "base64"));
}

export function sdkAction(commit: Commit): TransactWriteItem {
  return mapValues(commit, (write) =>
    mapValues(write, (member, name) =>
      /^(Item|Key|ExpressionAttributeValues)$/.test(name) ? sdkItem(member) : member,
    ),
  );
}

function withBinaries(item: object, convert: (binary: Untyped) => unknown): Untyped {
  function converted(value: AttributeValue): unknown {
    if (value.B !== undefined) return { B: convert(value.B) };
    if (value.BS) return { BS: value.BS.map(convert) };
    if (value.L) return { L: value.L.map(converted) };
    return value.M ? { M: mapValues(value.M, converted) } : value;
  }
  return mapValues(item, converted);
}

function mapValues(object: object, map: (value: Untyped, name: string) => unknown): Untyped {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [name, map(value, name)]));
}
