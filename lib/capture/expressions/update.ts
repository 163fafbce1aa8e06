import { byStep, childOf, type Path, type Step } from "./paths.ts";
import { checkKeyValue, type TableSchema } from "./schema.ts";
import { doubt } from "./unsure.ts";
import type { Change } from "./update-grammar.ts";
import { normalValue, type WireItem, type WireValue } from "./values.ts";

/** What DynamoDB rejects before it looks at the item or the condition. */
export function checkChanges(changes: Change[], schema: TableSchema): void {
  for (const { path, constants } of changes) {
    if (schema.keys.some(({ name }) => name === path[0])) doubt("the UpdateExpression changes a key attribute");
    for (const indexKey of schema.indexKeys.filter(({ name }) => name === path[0]))
      for (const constant of constants) checkKeyValue(constant, indexKey);
  }
}

/** The item after the changes. `current` itself is left as it is. */
export function updated(current: WireItem | undefined, key: WireItem, changes: Change[]): WireItem {
  // DynamoDB Local makes an item of the key before it applies the changes, and DynamoDB does not.
  if (!current && changes.every(({ clause }) => clause === "REMOVE" || clause === "DELETE"))
    doubt("the update only removes, from an item that does not exist: add the condition attribute_exists");
  if (!current && changes.some(({ reads }) => reads.some(([name]) => Object.hasOwn(key, name))))
    doubt("the UpdateExpression reads the key of an item that does not exist");

  const edits = changes.map(({ clause, path, of }) => {
    const value = of(current);
    return { clause, path, value: value && normalValue(value, path.length) };
  });
  return edited({ M: current ?? key }, edits, 0)?.M as WireItem;
}

type Edit = { clause: Change["clause"]; path: Path; value: WireValue | undefined };

function edited(old: WireValue | undefined, edits: Edit[], depth: number): WireValue | undefined {
  const { path, value } = edits[0] as Edit;
  if (path.length === depth) return value;
  const inList = typeof path[depth] === "number";
  const container = inList ? old?.L : old?.M;
  if (!container) doubt("the UpdateExpression has a path through something that the item does not have");
  if (old?.L) checkListEdits(old.L, edits, depth);

  // Indexes mean what they did before any removal, and those past the end append, lowest first.
  const children = new Map<Step, WireValue>(old?.L ? old.L.entries() : Object.entries(container));
  for (const [step, group] of byStep(edits, depth)) {
    const child = edited(childOf(old, step), group, depth + 1);
    if (child) children.set(step, child);
    else children.delete(step);
  }
  return inList ? { L: [...children.values()] } : { M: Object.fromEntries(children) };
}

/** DynamoDB documents none of these. */
function checkListEdits(list: WireValue[], edits: Edit[], depth: number): void {
  const direct = edits.filter(({ path }) => path.length === depth + 1);
  const pastEnd = new Set(direct.filter(({ path }) => Number(path[depth]) >= list.length).map(({ clause }) => clause));
  if (pastEnd.size > 1 || pastEnd.has("ADD") || direct.some(({ clause, value }) => clause === "DELETE" && !value))
    doubt("the UpdateExpression empties a set inside a list, or does more than SET or REMOVE past a list's end");
}
