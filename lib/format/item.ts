import type { AttributeValue } from "@aws-sdk/client-dynamodb";

export type Item = Record<string, AttributeValue>;

/** An item's size in bytes, by DynamoDB's rules. */
export function itemBytes(item: Item | undefined): number {
  let bytes = 0;
  for (const name in item) bytes += Buffer.byteLength(name) + valueBytes(item[name] as AttributeValue);
  return bytes;
}

function valueBytes(value: AttributeValue): number {
  const scalar = value.S ?? value.B;
  if (scalar !== undefined) return Buffer.byteLength(scalar);
  if (value.N) return numberBytes(value.N);
  if (value.M) return 3 + itemBytes(value.M) + Object.keys(value.M).length;
  if (value.L) return 3 + sum(value.L, valueBytes) + value.L.length;
  if (value.NS) return sum(value.NS, numberBytes);
  return sum<string | Uint8Array>(value.SS ?? value.BS ?? [], (member) => Buffer.byteLength(member)) || 1;
}

function numberBytes(digits: string): number {
  return Math.ceil(digits.length / 2) + 1;
}

function sum<Member>(members: Member[], bytesOf: (member: Member) => number): number {
  return members.reduce((total, member) => total + bytesOf(member), 0);
}
