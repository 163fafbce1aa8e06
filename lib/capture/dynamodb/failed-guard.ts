import type { Commit, TableSchema, WireInput, WireItem } from "../expressions/index.ts";
import { evaluateWrite } from "../expressions/index.ts";

/**
 * A handler that was told of a failed condition may have acted on it, so the commit checks that it still fails.
 * Gives `undefined` where that cannot be said.
 */
export function guardOfFailure(
  input: WireInput,
  Key: WireItem,
  current: WireItem | undefined,
  schema: TableSchema,
): Commit | undefined {
  const { TableName, ConditionExpression: condition } = input;
  const used = new Set(`${condition}`.match(/[#:]\w+/g));
  const check: WireInput = { TableName, Key };
  for (const member of ["ExpressionAttributeNames", "ExpressionAttributeValues"]) {
    const entries = Object.entries(input[member] ?? {}).filter(([name]) => used.has(name));
    if (entries.length) check[member] = Object.fromEntries(entries);
  }
  // DynamoDB refuses two pairs of parentheses round one expression.
  const ConditionExpression = isEnclosed(`${condition}`.trim()) ? `NOT ${condition}` : `NOT (${condition})`;
  const result = evaluateWrite("ConditionCheck", { ...check, ConditionExpression }, current, schema);
  if (result.kind !== "applied") return undefined;
  if (input.ReturnValuesOnConditionCheckFailure !== "ALL_OLD") return result.commit;
  const shown = result.readBack({ TableName, Key }, schema);
  return shown.kind === "read" ? shown.commit : undefined;
}

function isEnclosed(expression: string): boolean {
  let depth = 0;
  return [...expression.slice(0, -1)].every((character) => {
    depth += Number(character === "(") - Number(character === ")");
    return depth > 0;
  });
}
