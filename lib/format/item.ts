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

/** DynamoDB stores an exponent, and the significant digits in pairs that are counted from the decimal point. */
function numberBytes(literal: string): number {
  const [, sign, whole = "", fraction = "", exponent = "0"] = /^(-?)\+?(\d*)\.?(\d*)(?:e(.*))?$/i.exec(literal) ?? [];
  const digits = whole + fraction;
  const first = digits.search(/[1-9]/);
  if (first < 0) return 1;
  const last = digits.search(/[1-9]0*$/);
  const pairOf = (position: number): number => Math.floor((whole.length + Number(exponent) - 1 - position) / 2);
  return 1 + (pairOf(first) - pairOf(last) + 1) + (sign ? 1 : 0);
}

function sum<Member>(members: Member[], bytesOf: (member: Member) => number): number {
  return members.reduce((total, member) => total + bytesOf(member), 0);
}
