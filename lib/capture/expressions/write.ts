import { type Guard, guarded, guardOfAddition, guardOfItem, guardOfUpdated } from "./guard.ts";
import { type Path, select } from "./paths.ts";
import { parseProjection, parseWrite, type Write, type WriteAction } from "./request.ts";
import { checkIndexKeys, checkKeyShape, checkPaths, keyOf, type TableSchema } from "./schema.ts";
import { doubt, orUnsure, type Unsure } from "./unsure.ts";
import { checkChanges, updated } from "./update.ts";
import { checkSize, normalItem, type WireInput, type WireItem } from "./values.ts";

/** One member of `TransactItems`. */
export type Commit = Partial<Record<WriteAction, WireInput>>;

export type Applied = {
  kind: "applied";
  /** The item once the write has committed. */
  item: WireItem | undefined;
  /** The reply's `Attributes`. */
  attributes: WireItem | undefined;
  /** The write with its own condition, and a guard on what `attributes` told the handler. */
  commit: Commit;
  /** Answers a get of this item. Its `commit` takes the place of the one above, and guards this answer too. */
  readBack(get: WireInput, schema: TableSchema): { kind: "read"; item: WireItem | undefined; commit: Commit } | Unsure;
};

/** `item` is there if `ReturnValuesOnConditionCheckFailure` asked for it. */
export type ConditionFailed = { kind: "condition-failed"; item: WireItem | undefined };

/** Whether a write's answer is the same whatever the table holds. */
export function isBlind(action: WriteAction, input: WireInput): boolean {
  const overwrites = action === "Put" || action === "Delete";
  return overwrites && input.ConditionExpression === undefined && (input.ReturnValues ?? "NONE") === "NONE";
}

/** Needs no read. Without the schema, a key that does not fit the table is found only by the commit. */
export function evaluateBlindWrite(action: WriteAction, input: WireInput, schema?: TableSchema): Applied | Unsure {
  return orUnsure(() => {
    if (!isBlind(action, input)) doubt("the write's answer depends on the item");
    const write = parseWrite(action, input);
    if (schema) checkedKey(write, schema);
    else if (!write.item) checkKeyShape(normalItem(input.Key));
    else if (!Object.keys(write.item).length) doubt("the item is empty");
    return applied(action, write, { item: write.item, guard: [] });
  });
}

/** What DynamoDB would do with this write, if its item were `current`. */
export function evaluateWrite(
  action: WriteAction,
  input: WireInput,
  current: WireItem | undefined,
  schema: TableSchema,
): Applied | ConditionFailed | Unsure {
  return orUnsure((): Applied | ConditionFailed => {
    const write = parseWrite(action, input);
    const key = checkedKey(write, schema);
    if (write.condition && !write.condition.holds(current)) {
      const item = input.ReturnValuesOnConditionCheckFailure === "ALL_OLD" ? current : undefined;
      return { kind: "condition-failed", item };
    }
    const old =
      input.ReturnValues === "ALL_OLD" ? { attributes: current, guard: guardOfItem(current, key) } : { guard: [] };
    if (action === "ConditionCheck")
      return applied(action, write, { current, item: current, guard: [], guardOf: () => guardOfItem(current, key) });
    if (action !== "Update") return applied(action, write, { current, item: write.item, ...old });

    const { changes } = write;
    const item = updated(current, key, changes);
    checkSize(item);
    checkIndexKeys(item, schema);
    const guardOf = (shown: Path[] | "all") => [
      ...guardOfUpdated(shown, { current, key, changes }),
      ...(shown === "all" ? guardOfAddition(current, item) : []),
    ];
    const changed = changes.map(({ path }) => path);
    const answer = (told: Told) => applied(action, write, { current, item, guardOf, ...told });
    switch (input.ReturnValues) {
      case "ALL_NEW":
        return answer({ attributes: item, guard: guardOf("all") });
      case "UPDATED_NEW":
        return answer({ attributes: changedPart(item, write), guard: guardOf(changed) });
      case "UPDATED_OLD":
        return answer({ attributes: changedPart(current, write), guard: changed });
      case "ALL_OLD":
        return answer({ ...old, guard: [...old.guard, ...guardOfAddition(current, item)] });
      default:
        return answer(old);
    }
  });
}

/** Checks all that the table's schema says about a write, and gives its key. */
function checkedKey({ member, item, condition, changes }: Write, schema: TableSchema): WireItem {
  if (item) checkIndexKeys(item, schema);
  checkChanges(changes, schema);
  checkPaths([...(condition?.paths ?? []), ...changes.flatMap(({ path, reads }) => [path, ...reads])], schema);
  return keyOf(member, schema);
}

function changedPart(item: WireItem | undefined, { changes }: Write): WireItem | undefined {
  // DynamoDB returns only the nested value, and DynamoDB Local the whole attribute.
  if (changes.some(({ path }) => path.length > 1))
    doubt("UPDATED_NEW or UPDATED_OLD is asked of a nested path: ask for ALL_NEW or ALL_OLD");
  return select({ M: item }, changes)?.M;
}

type Told = { attributes?: WireItem; guard: Guard };
type Effect = Told & {
  current?: WireItem;
  item: WireItem | undefined;
  /** What reading back these paths adds to the guard. A put or a delete leaves nothing of the old item to guard. */
  guardOf?(shown: Path[] | "all"): Guard;
};

function applied(action: WriteAction, write: Write, { current, item, attributes, guard, guardOf }: Effect): Applied {
  const commitWith = (paths: Guard): Commit => ({ [action]: guarded(write.member, write.condition, paths, current) });
  return {
    kind: "applied",
    item,
    attributes,
    commit: commitWith(guard),
    readBack: (get, schema) =>
      orUnsure(() => {
        // A blind write may not have met the schema yet.
        checkedKey(write, schema);
        const projection = parseProjection(get);
        const shown = projection?.map(({ path }) => path);
        checkPaths(shown ?? [], schema);
        return {
          kind: "read",
          item: item && projection ? (select({ M: item }, projection)?.M ?? {}) : item,
          commit: commitWith([...guard, ...(guardOf?.(shown ?? "all") ?? [])]),
        };
      }),
  };
}
