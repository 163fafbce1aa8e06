import type { Condition } from "./condition.ts";
import { type Path, valueAt } from "./paths.ts";
import { MOST_EXPRESSION_BYTES, MOST_OPERATORS } from "./reader.ts";
import { doubt } from "./unsure.ts";
import type { Change } from "./update-grammar.ts";
import { attribute, type WireInput, type WireItem } from "./values.ts";

/**
 * A guard is a list of paths that must be at the commit as they were at the read: equal, or still missing.
 * A key attribute among them stands for the item's existence.
 */
export type Guard = Path[];

/**
 * For a handler that saw the whole item. A condition cannot say "and no other attribute", so one that another writer
 * adds to an existing item goes unnoticed.
 */
export function guardOfItem(current: WireItem | undefined, key: WireItem): Guard {
  const attributes = pathsOf(current ?? {}).filter(([name]) => !Object.hasOwn(key, name));
  return attributes.length ? attributes : pathsOf(key).slice(0, 1);
}

/** For a handler that saw the whole updated item: all that it had, and the missing attributes that the update read. */
export function guardOfUpdatedItem(current: WireItem | undefined, key: WireItem, changes: Change[]): Guard {
  const missing = changes.flatMap(({ reads }) => reads).filter(([name]) => current && !attribute(current, name));
  return [...guardOfItem(current, key), ...missing];
}

export function pathsOf(item: WireItem): Path[] {
  return Object.keys(item).map((name) => [name]);
}

/** The write, with the guard added to its own condition. */
export function guarded(
  write: WireInput,
  own: Condition | undefined,
  guard: Guard,
  current: WireItem | undefined,
): WireInput {
  if (!guard.length) return write;
  const names = { ...(write.ExpressionAttributeNames as WireInput) };
  const values = { ...(write.ExpressionAttributeValues as WireInput) };
  const paths = new Map(guard.map((path) => [JSON.stringify(path), path]));
  const operators = (own ? own.operators + 1 : 0) + 2 * paths.size - 1;
  if (operators > MOST_OPERATORS) tooWide();

  const tests = [...paths.values()].map((path) => {
    const steps = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${define(names, "#", step)}`));
    const written = steps.join("").slice(1);
    const value = valueAt(current, path);
    return value ? `${written}=${define(values, ":", value)}` : `attribute_not_exists(${written})`;
  });
  const ConditionExpression = [...(own ? [own.enclosed] : []), ...tests].join(" AND ");
  if (ConditionExpression.length > MOST_EXPRESSION_BYTES) tooWide();
  return {
    ...write,
    ConditionExpression,
    ExpressionAttributeNames: names,
    ...(Object.keys(values).length && { ExpressionAttributeValues: values }),
  };
}

/** Adds a definition under a placeholder that the handler has not taken. */
export function define(definitions: WireInput, sign: "#" | ":", meaning: unknown): string {
  let number = Object.keys(definitions).length;
  while (`${sign}g${number}` in definitions) number++;
  definitions[`${sign}g${number}`] = meaning;
  return `${sign}g${number}`;
}

function tooWide(): never {
  return doubt("one condition cannot guard all the attributes that were returned: ask for fewer, as with UPDATED_NEW");
}
