// How the constructs tell capture the keys of a function's tables, so that it need not call DescribeTable.

/** Holds a JSON array of `TableKeys`. */
export const TABLE_KEYS_VARIABLE = "IDEMPOTENCY_TABLE_KEYS";

/** Each attribute's name and type, with the partition key first: `[["pk", "S"], ["sk", "N"]]`. */
export type KeyAttributes = [name: string, type: string][];

export interface TableKeys {
  table: string;
  key: KeyAttributes;
  /** The key of each secondary index. DynamoDB rejects a write that gives one of these the wrong type. */
  indexes?: KeyAttributes[];
}
