import { type Item, itemBytes } from "../../format/item.ts";
import { compareNumbers, normalNumber } from "./numbers.ts";
import { doubt } from "./unsure.ts";

/** An attribute value as JSON carries it: exactly one member, and binary as base64 text. */
export type WireValue = {
  S?: string;
  N?: string;
  B?: string;
  BOOL?: boolean;
  NULL?: boolean;
  SS?: string[];
  NS?: string[];
  BS?: string[];
  L?: WireValue[];
  M?: WireItem;
};
export type WireItem = Record<string, WireValue>;
/** A request's parsed body, or one member of a transaction. */
export type WireInput = Record<string, unknown>;

export type ValueType = keyof WireValue;
type ScalarType = "S" | "N" | "B";
type SetType = `${ScalarType}S`;

/** One level and 1 KB inside DynamoDB's limits: at the very edge, it and DynamoDB Local count differently. */
export const MOST_LEVELS = 31;
const MOST_ITEM_BYTES = 399 * 1024;
const MOST_NAME_BYTES = 65_535;

export const typeOf = (value: WireValue): ValueType => Object.keys(value)[0] as ValueType;
export const isScalar = (type: ValueType): type is ScalarType => type === "S" || type === "N" || type === "B";
export const isSet = (type: ValueType): type is SetType => type === "SS" || type === "NS" || type === "BS";

export const isObject = (value: unknown): value is WireInput =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** `constructor` and `__proto__` are names like any other, so nothing inherited counts. */
export const attribute = (item: WireItem | undefined, name: string): WireValue | undefined =>
  item && Object.hasOwn(item, name) ? item[name] : undefined;

export function bytesOf(scalar: WireValue): Buffer {
  return scalar.B === undefined ? Buffer.from(scalar.S ?? "") : Buffer.from(scalar.B, "base64");
}

export function checkedName(name: unknown): string {
  if (typeof name !== "string" || !name || !name.isWellFormed() || Buffer.byteLength(name) > MOST_NAME_BYTES)
    doubt("an attribute's name is empty, too long or not Unicode");
  return name;
}

export function checkSize(item: WireItem): void {
  // Binary counts by its base64 text, which errs on the safe side.
  if (itemBytes(item as Item) > MOST_ITEM_BYTES) doubt("an item is near or over DynamoDB's 400 KB");
}

/** Checks an item, or a map at `level`, and gives it as DynamoDB would return it. */
export function normalItem(item: unknown, level = 1): WireItem {
  if (!isObject(item)) doubt("an item or a map is not an object");
  return Object.fromEntries(
    Object.entries(item).map(([name, value]) => [checkedName(name), normalValue(value, level)]),
  );
}

export function normalValue(value: unknown, level = 1): WireValue {
  if (level > MOST_LEVELS) doubt("a value is nested to DynamoDB's 32 levels, or deeper");
  if (!isObject(value) || Object.keys(value).length !== 1) doubt("a value does not have exactly one type");
  const type = typeOf(value);
  const content = value[type];
  if (isScalar(type)) return { [type]: normalScalar(type, content) };
  if (isSet(type) && Array.isArray(content)) return normalSet(type, content);
  if (type === "M") return { M: normalItem(content, level + 1) };
  if (type === "L" && Array.isArray(content)) return { L: content.map((member) => normalValue(member, level + 1)) };
  if ((type === "BOOL" && content === false) || ((type === "BOOL" || type === "NULL") && content === true))
    return { [type]: content };
  return doubt("a value does not fit its type");
}

function normalScalar(type: ScalarType, content: unknown): string {
  if (typeof content !== "string" || !content.isWellFormed()) doubt("a value is not Unicode text");
  if (type === "B" && Buffer.from(content, "base64").toString("base64") !== content) doubt("a value is not base64");
  return type === "N" ? normalNumber(content) : content;
}

function normalSet(type: SetType, content: unknown[]): WireValue {
  const memberType = type[0] as ScalarType;
  const members = content.map((member) => normalScalar(memberType, member));
  if (!members.length) doubt("a set is empty");
  if (new Set(members).size < members.length) doubt("a set holds a member twice");
  // DynamoDB promises no order. This one is DynamoDB Local's.
  return { [type]: members.sort((left, right) => compare({ [memberType]: left }, { [memberType]: right })) };
}

/** Equal members have equal texts. Anything but a set has none. */
export const membersOf = (set: WireValue): string[] => set.NS?.map(normalNumber) ?? set.SS ?? set.BS ?? [];

/** Negative, zero or positive. NaN, which fails every comparison, unless both are scalars of one type. */
export function compare(left: WireValue | undefined, right: WireValue | undefined): number {
  if (!left || !right || typeOf(left) !== typeOf(right) || !isScalar(typeOf(left))) return Number.NaN;
  return left.N && right.N ? compareNumbers(left.N, right.N) : Buffer.compare(bytesOf(left), bytesOf(right));
}

export function equal(left: WireValue | undefined, right: WireValue | undefined): boolean {
  if (!left || !right || typeOf(left) !== typeOf(right)) return false;
  if (isScalar(typeOf(left))) return compare(left, right) === 0;
  if (isSet(typeOf(left))) {
    const members = new Set(membersOf(left));
    const others = membersOf(right);
    return members.size === others.length && others.every((member) => members.has(member));
  }
  if (left.L) return left.L.length === right.L?.length && left.L.every((member, at) => equal(member, right.L?.[at]));
  if (left.M && right.M) {
    const entries = Object.entries(left.M);
    return (
      entries.length === Object.keys(right.M).length &&
      entries.every(([name, value]) => equal(value, attribute(right.M, name)))
    );
  }
  return left.BOOL === right.BOOL;
}
