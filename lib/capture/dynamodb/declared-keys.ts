import type { AttributeDefinition, KeySchemaElement } from "@aws-sdk/client-dynamodb";
import { type KeyAttributes, TABLE_KEYS_VARIABLE, type TableKeys } from "../../format/table-keys.ts";
import { schemaOf, type TableSchema } from "../expressions/index.ts";

/** A table's schema, if the environment gives it. One that it garbles is left for DescribeTable to give. */
export function declaredSchema(table: string): TableSchema | undefined {
  try {
    const declared: TableKeys[] = JSON.parse(process.env[TABLE_KEYS_VARIABLE] ?? "[]");
    const found = declared.find((keys) => keys.table === table);
    if (!found) return undefined;
    const { key, indexes = [] } = found;
    const definitions = [key, ...indexes]
      .flat()
      .map(([AttributeName, AttributeType]) => ({ AttributeName, AttributeType }));
    return schemaOf({
      AttributeDefinitions: definitions as AttributeDefinition[],
      KeySchema: keySchemaOf(key),
      GlobalSecondaryIndexes: indexes.map((index) => ({ KeySchema: keySchemaOf(index) })),
    });
  } catch {
    return undefined;
  }
}

function keySchemaOf(attributes: KeyAttributes): KeySchemaElement[] {
  return attributes.map(([AttributeName], at) => ({ AttributeName, KeyType: at === 0 ? "HASH" : "RANGE" }));
}
