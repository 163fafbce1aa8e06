// A transaction takes one action for each item, so all of a run's calls to one item are folded into one.
import { define, type Guard, guarded, pathsOf } from "./guard.ts";
import type { Path } from "./paths.ts";
import { MOST_EXPRESSION_BYTES } from "./reader.ts";
import { doubt, orUnsure, type Unsure } from "./unsure.ts";
import { attribute, type WireInput, type WireItem } from "./values.ts";
import type { Applied, Commit, ConditionFailed, Read } from "./write.ts";

export type Outcome = Applied | ConditionFailed | Read;

/** An item as one run has left it so far. */
export interface HeldItem {
  kind: "held";
  table: string;
  key: WireItem;
  /** As the kit read it. An item that the run replaced without looking was never read, and nothing rests on this. */
  stored: WireItem | undefined;
  /** As the handler believes it to be. Its next call is answered from this. */
  image: WireItem | undefined;
  /** The top-level attributes that the run has set or removed. */
  changed: string[] | "all";
  /** The paths of `stored` that any answer, or the image, was worked out from. */
  guard: Guard;
  /** The one action that stands for all the calls. Absent before the first. */
  commit?: Commit;
}

export function untouched(table: string, key: WireItem, stored: WireItem | undefined): HeldItem {
  return { kind: "held", table, key, stored, image: stored, changed: [], guard: [] };
}

/** `outcome` must have been worked out from `before.image`. */
export function afterCall(before: HeldItem, outcome: Outcome): HeldItem | Unsure {
  return orUnsure((): HeldItem => {
    const after = { ...before, guard: [...before.guard, ...guardFor(before, outcome)] };
    if (outcome.kind !== "applied") return { ...after, commit: merged(after) };

    after.image = outcome.item;
    after.changed =
      before.changed === "all" || outcome.changed === "all" ? "all" : [...before.changed, ...outcome.changed];
    // An item's only call commits as it was written, so that a counter which nobody looks at can lose no race.
    return { ...after, commit: before.commit ? merged(after) : outcome.commit };
  });
}

/**
 * A condition cannot say "and no other attribute", so no guard notices one that another writer adds to an item.
 * Refuses to show all of a stored item where that would matter. `held` is every item of the run, after the call.
 */
export function checkWholeView(before: HeldItem, outcome: Outcome, held: HeldItem[]): Unsure | undefined {
  if (!outcome.showsWholeItem || !before.stored || before.changed === "all") return undefined;
  return orUnsure(() => {
    if (outcome.kind === "applied" && outcome.changed === "all") {
      doubt("a put or a delete with ALL_OLD could remove an attribute unseen: drop ReturnValues, and use a condition");
    }
    // Of two approvals that each add an attribute, neither would see the other's, and so neither would be the last.
    if (held.some(gainsAttribute)) {
      doubt("a whole item is shown after an attribute is added to an item: ask for UPDATED_NEW, or use a projection");
    }
    return undefined;
  });
}

function gainsAttribute({ stored, image = {} }: HeldItem): boolean {
  return stored !== undefined && Object.keys(image).some((name) => !Object.hasOwn(stored, name));
}

/** What the run wrote itself needs no guard, since all that it was made from has one already. */
function guardFor({ key, stored, changed }: HeldItem, outcome: Outcome): Guard {
  const { restsOn, showsWholeItem } = outcome;
  const isBlind = outcome.kind === "applied" && outcome.changed === "all" && !restsOn.length;
  if (changed === "all" || isBlind) return [];
  const existence: Path[] = pathsOf(key).slice(0, 1);
  if (!stored) return existence;
  const shown = showsWholeItem ? pathsOf(stored) : [];
  return [...existence, ...shown, ...restsOn.filter(([name]) => !changed.includes(name))];
}

function merged(held: HeldItem): Commit {
  const { table: TableName, key: Key, stored, image, changed, guard } = held;
  const withGuard = (write: WireInput): WireInput => guarded({ TableName, ...write }, undefined, guard, stored);
  if (!changed.length) return { ConditionCheck: withGuard({ Key }) };
  if (!image) return { Delete: withGuard({ Key }) };
  // An update that only removes would not create its item.
  const isBareKey = !stored && Object.keys(image).length === Object.keys(Key).length;
  if (changed === "all" || isBareKey) return { Put: withGuard({ Item: image }) };
  return { Update: withGuard({ Key, ...updateTo(image, new Set(changed)) }) };
}

/** Leaves every other attribute to other writers. */
function updateTo(image: WireItem, changed: Set<string>): WireInput {
  const names: WireInput = {};
  const values: WireInput = {};
  const assignments: string[] = [];
  const removals: string[] = [];
  for (const name of changed) {
    const value = attribute(image, name);
    const placeholder = define(names, "#", name);
    if (value) assignments.push(`${placeholder}=${define(values, ":", value)}`);
    else removals.push(placeholder);
  }
  const clauses: string[] = [];
  if (assignments.length) clauses.push(`SET ${assignments}`);
  if (removals.length) clauses.push(`REMOVE ${removals}`);
  const UpdateExpression = clauses.join(" ");
  if (UpdateExpression.length > MOST_EXPRESSION_BYTES) doubt("one update cannot hold all the changes to the item");
  return {
    UpdateExpression,
    ExpressionAttributeNames: names,
    ...(assignments.length > 0 && { ExpressionAttributeValues: values }),
  };
}
