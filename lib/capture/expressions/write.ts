import { type Guard, guarded, guardOfItem, guardOfUpdatedItem } from "./guard.ts";
import { type Path, select } from "./paths.ts";
import { parseProjection, parseWrite, type Write, type WriteAction } from "./request.ts";
import { checkIndexKeys, checkKeyShape, checkPaths, keyOf, type TableSchema } from "./schema.ts";
import { doubt, orUnsure, type Unsure } from "./unsure.ts";
import { checkChanges, updated } from "./update.ts";
import { checkSize, normalItem, type WireInput, type WireItem } from "./values.ts";

/** One member of `TransactItems`. */
export type Commit = Partial<Record<WriteAction, WireInput>>;

/** What a call took from its item, as that was before the call. */
type Footprint = {
  /** The paths that its answer and its effect were worked out from. */
  restsOn: Path[];
  showsWholeItem: boolean;
};

export type Applied = Footprint & {
  kind: "applied";
  /** The item once the write has committed. */
  item: WireItem | undefined;
  /** The reply's `Attributes`. */
  attributes: WireItem | undefined;
  /** The top-level attributes that it sets or removes. A put or a delete leaves nothing of the old item. */
  changed: string[] | "all";
  /** The write with its own condition, and a guard on what `attributes` told the handler. */
  commit: Commit;
};

/** `item` is there if `ReturnValuesOnConditionCheckFailure` asked for it. */
export type ConditionFailed = Footprint & { kind: "condition-failed"; item: WireItem | undefined };

/** `item` is the reply's `Item`. */
export type Read = Footprint & { kind: "read"; item: WireItem | undefined };

/** Whether a write's answer is the same whatever the table holds. */
export function isBlind(action: WriteAction, input: WireInput): boolean {
  const overwrites = action === "Put" || action === "Delete";
  return overwrites && input.ConditionExpression === undefined && (input.ReturnValues ?? "NONE") === "NONE";
}

/** Whether the kit finds fault with a write before it looks at the item. */
export function isMalformed(action: WriteAction, input: WireInput, schema: TableSchema): boolean {
  const checked = orUnsure(() => ({ kind: "checked", key: checkedKey(parseWrite(action, input), schema) }));
  return checked.kind === "unsure";
}

/** Needs no read. Without the schema, a key that does not fit the table is found only by the commit. */
export function evaluateBlindWrite(action: WriteAction, input: WireInput, schema?: TableSchema): Applied | Unsure {
  return orUnsure(() => {
    if (!isBlind(action, input)) doubt("the write's answer depends on the item");
    const write = parseWrite(action, input);
    if (schema) checkedKey(write, schema);
    else if (!write.item) checkKeyShape(normalItem(input.Key));
    else if (!Object.keys(write.item).length) doubt("the item is empty");
    return applied(action, write, undefined, { item: write.item, guard: [] });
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
    const { condition, changes } = write;
    if (condition && !condition.holds(current)) {
      const showsWholeItem = input.ReturnValuesOnConditionCheckFailure === "ALL_OLD";
      const item = showsWholeItem ? current : undefined;
      return { kind: "condition-failed", item, restsOn: condition.paths, showsWholeItem };
    }
    let item = action === "ConditionCheck" ? current : write.item;
    if (action === "Update") {
      item = updated(current, key, changes);
      checkSize(item);
      checkIndexKeys(item, schema);
    }
    const answer = (told: Omit<Effect, "item">): Applied => applied(action, write, current, { item, ...told });
    switch (input.ReturnValues) {
      case "ALL_OLD":
        return answer({ attributes: current, guard: guardOfItem(current, key), showsWholeItem: true });
      case "ALL_NEW":
        return answer({ attributes: item, guard: guardOfUpdatedItem(current, key, changes), showsWholeItem: true });
      case "UPDATED_NEW":
        return answer({ attributes: changedPart(item, write), guard: changes.flatMap(({ reads }) => reads) });
      case "UPDATED_OLD":
        return answer({ attributes: changedPart(current, write), guard: changes.map(({ path }) => path) });
      default:
        return answer({ guard: [] });
    }
  });
}

/** What DynamoDB would answer to this get, if its item were `current`. */
export function evaluateGet(input: WireInput, current: WireItem | undefined, schema: TableSchema): Read | Unsure {
  return orUnsure((): Read => {
    const projection = parseProjection(input);
    if (!projection) return { kind: "read", item: current, restsOn: [], showsWholeItem: true };
    const restsOn = projection.map(({ path }) => path);
    checkPaths(restsOn, schema);
    const item = current && (select({ M: current }, projection)?.M ?? {});
    return { kind: "read", item, restsOn, showsWholeItem: false };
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
    doubt(
      "UPDATED_NEW or UPDATED_OLD is asked of a nested path: drop ReturnValues, and get that path with a projection",
    );
  return select({ M: item }, changes)?.M;
}

type Effect = { item: WireItem | undefined; attributes?: WireItem; guard: Guard; showsWholeItem?: boolean };

function applied(action: WriteAction, write: Write, current: WireItem | undefined, effect: Effect): Applied {
  const { member, condition, changes } = write;
  const { item, attributes, guard, showsWholeItem = false } = effect;
  // A change inside an attribute keeps the rest of that attribute.
  const partlyKept = changes.filter(({ path }) => path.length > 1).map(({ path }): Path => [path[0]]);
  const isReplaced = action === "Put" || action === "Delete";
  return {
    kind: "applied",
    item,
    attributes,
    showsWholeItem,
    restsOn: [...(condition?.paths ?? []), ...changes.flatMap(({ reads }) => reads), ...partlyKept, ...guard],
    changed: isReplaced ? "all" : changes.map(({ path }) => path[0]),
    commit: { [action]: guarded(member, condition, guard, current) },
  };
}
