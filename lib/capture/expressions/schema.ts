import type { KeySchemaElement, TableDescription } from "@aws-sdk/client-dynamodb";
import type { Path } from "./paths.ts";
import { doubt, orUnsure, type Unsure } from "./unsure.ts";
import {
  attribute,
  bytesOf,
  isObject,
  normalValue,
  typeOf,
  type WireInput,
  type WireItem,
  type WireValue,
} from "./values.ts";

type KeyAttribute = { name: string; type: string | undefined; mostBytes: number };
export type TableSchema = {
  keys: KeyAttribute[];
  indexKeys: KeyAttribute[];
  /** The table may have indexes that `indexKeys` leaves out, so DynamoDB may reject a write that fits all of this. */
  isPartial?: boolean;
};

const MOST_PARTITION_KEY_BYTES = 2048;
const MOST_SORT_KEY_BYTES = 1024;

/** What a write must fit, from the `Table` of DescribeTable's reply. */
export function schemaOf(table: TableDescription): TableSchema {
  const attributesOf = ({ KeySchema = [] }: { KeySchema?: KeySchemaElement[] }): KeyAttribute[] =>
    KeySchema.map(({ AttributeName: name = "", KeyType }) => ({
      name,
      type: table.AttributeDefinitions?.find(({ AttributeName }) => AttributeName === name)?.AttributeType,
      mostBytes: KeyType === "HASH" ? MOST_PARTITION_KEY_BYTES : MOST_SORT_KEY_BYTES,
    }));
  const indexes = [...(table.GlobalSecondaryIndexes ?? []), ...(table.LocalSecondaryIndexes ?? [])];
  return { keys: attributesOf(table), indexKeys: indexes.flatMap(attributesOf) };
}

/** What a `Key` that DynamoDB has accepted shows of its table. It does not show which attribute is the sort key. */
export function schemaOfKey(key: WireItem): TableSchema {
  const keys = Object.entries(key).map(([name, value]) => ({
    name,
    type: typeOf(value),
    mostBytes: MOST_SORT_KEY_BYTES,
  }));
  return { keys, indexKeys: [], isPartial: true };
}

/** The item that a put, update, delete, check or get names. Within a table, equal keys (1.0 and 1) have one `id`. */
export function locate(input: WireInput, schema: TableSchema): { kind: "located"; key: WireItem; id: string } | Unsure {
  return orUnsure(() => {
    const key = keyOf(input, schema);
    return { kind: "located", key, id: JSON.stringify(key) };
  });
}

export function keyOf(input: WireInput, { keys }: TableSchema): WireItem {
  const given = input.Item ?? input.Key;
  if (!isObject(given) || (!input.Item && Object.keys(given).length !== keys.length))
    doubt("the key does not have the table's key attributes");
  return Object.fromEntries(
    keys.map((keyAttribute) => {
      const value = normalValue(attribute(given as WireItem, keyAttribute.name) ?? doubt("a key attribute is missing"));
      checkKeyValue(value, keyAttribute);
      return [keyAttribute.name, value];
    }),
  );
}

export function checkIndexKeys(item: WireItem, { indexKeys }: TableSchema): void {
  for (const indexKey of indexKeys) {
    const value = attribute(item, indexKey.name);
    if (value) checkKeyValue(value, indexKey);
  }
}

export function checkPaths(paths: Path[], { keys, indexKeys }: TableSchema): void {
  const names = new Set([...keys, ...indexKeys].map(({ name }) => name));
  if (paths.some((path) => path.length > 1 && names.has(path[0])))
    doubt("an expression reaches inside a key of the table or of an index");
}

export function checkKeyValue(value: WireValue, { type, mostBytes }: Omit<KeyAttribute, "name">): void {
  if (typeOf(value) !== type) doubt("a key of the table or of an index has the wrong type");
  const { length } = bytesOf(value);
  if (type !== "N" && (!length || length > mostBytes)) doubt("a key of the table or of an index is empty or too long");
}

/** Refuses what could be no table's key. */
export function checkKeyShape(key: WireItem): void {
  const values = Object.values(key);
  if (values.length !== 1 && values.length !== 2) doubt("the key does not have one or two attributes");
  for (const value of values)
    checkKeyValue(value, { type: /^[SNB]$/.exec(typeOf(value))?.[0], mostBytes: MOST_PARTITION_KEY_BYTES });
}
