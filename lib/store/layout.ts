import { marshall, unmarshall } from "@aws-sdk/util-dynamodb";
import type { Untyped } from "../base/checks.ts";
import { tableName } from "../base/checks.ts";
import { IdempotencyError } from "../base/errors.ts";
import type { Item } from "../format/item.ts";
import type { KeyRecord } from "../format/record.ts";
import { READABLE_FORMATS } from "../format/record.ts";

/** An existing table, which the kit shares with your own items. Its keys must be strings. */
export interface SharedTable {
  /** Default: the environment's `IDEMPOTENCY_TABLE`. */
  name?: string;
  /** Default: `"pk"`. */
  partitionKey?: string;
  /** Default: none. */
  sortKey?: string;
  /** Default: `"expiresAt"`. */
  ttlAttribute?: string;
}

/** Starts both keys of the kit's items in a shared table. */
const SHARED_PREFIX = "idempotency#";

export const WITHOUT_UNDEFINED = { removeUndefinedValues: true };

/** How the kit's items lie in a table. */
export interface Layout {
  name: string;
  keyNames: [partitionKey: string, sortKey?: string];
  /** Empty in a table of the kit's own shape. */
  prefix: string;
  /** What the table calls a member of a record. */
  attribute(member: string): string;
  key(pk: string): Item;
  encode<Members extends { pk: string }>(members: Members): Item;
  /** The members that `encode` was given. */
  decode(item: Item): Untyped;
}

export function layoutOf(given: string | SharedTable | undefined): Layout {
  const table = typeof given === "object" ? given : { name: given };
  const { partitionKey = "pk", sortKey, ttlAttribute = "expiresAt" } = table ?? {};
  const keyNames: Layout["keyNames"] = sortKey ? [partitionKey, sortKey] : [partitionKey];
  const prefix = sortKey || partitionKey !== "pk" ? SHARED_PREFIX : "";
  // The application's indexes may be keyed on a `status` or `tenant` of its own, so ours get names that no index has.
  const attribute = (member: string): string =>
    (member === "expiresAt" ? ttlAttribute : prefix && `idempotency.${member}`) || member;
  const key = (pk: string): Item => {
    const value = { S: prefix + pk };
    return { [partitionKey]: value, [sortKey || partitionKey]: value };
  };
  const renamed = (members: object, nameOf: (name: string) => string): object =>
    Object.fromEntries(Object.entries(members).map(([name, value]) => [nameOf(name), value]));
  const isPlain = !prefix && ttlAttribute === "expiresAt";
  return {
    name: tableName(table?.name, "table", "IDEMPOTENCY_TABLE"),
    keyNames,
    prefix,
    attribute,
    key,
    encode: (members) =>
      Object.assign(marshall(isPlain ? members : renamed(members, attribute), WITHOUT_UNDEFINED), key(members.pk)),
    decode(item) {
      const members = unmarshall(item);
      if (prefix) for (const name of keyNames) delete members[name as string];
      return renamed(members, (name) => (name === ttlAttribute ? "expiresAt" : name.replace("idempotency.", "")));
    },
  };
}

export function decodeRecord(item: Item, layout: Layout): KeyRecord {
  const record = layout.decode(item);
  if (READABLE_FORMATS.includes(record.format)) return record;
  throw new IdempotencyError(
    "unsupported_record_format",
    `This key's record has format ${record.format}; this release reads ${READABLE_FORMATS.join(" and ")}. Upgrade the kit.`,
  );
}
