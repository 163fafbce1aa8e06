import { parseCondition } from "./condition.ts";
import { Placeholders } from "./placeholders.ts";
import { checkIndexKeys, checkPaths, keyOf, type TableSchema } from "./schema.ts";
import { orUnsure } from "./unsure.ts";
import { checkChanges } from "./update.ts";
import { parseUpdate } from "./update-grammar.ts";
import { checkSize, normalItem, type WireInput } from "./values.ts";

/** Whether more than one of a write's item, key, condition and update may be at fault. */
export function mayHaveSeveralFaults(input: WireInput, schema: TableSchema): boolean {
  const { Item, ConditionExpression, UpdateExpression } = input;
  const checks: (() => unknown)[] = [() => keyOf(input, schema)];
  if (Item !== undefined) {
    checks.push(() => {
      const item = normalItem(Item);
      checkSize(item);
      checkIndexKeys(item, schema);
    });
  }
  // A bad placeholder fails this check and those of the expressions, in which it would hide any other fault.
  checks.push(() => new Placeholders(input));
  if (ConditionExpression !== undefined) {
    checks.push(() => checkPaths(parseCondition(ConditionExpression, new Placeholders(input)).paths, schema));
  }
  if (UpdateExpression !== undefined) {
    checks.push(() => checkChanges(parseUpdate(UpdateExpression, new Placeholders(input)), schema));
  }
  const failed = checks.filter((check) => orUnsure(() => void check()) !== undefined);
  return failed.length > 1;
}
