import { doubt } from "./unsure.ts";
import { attribute, type WireItem, type WireValue } from "./values.ts";

/** A map's key, or a list's index. */
export type Step = string | number;
/** `a.b[2]` is `["a", "b", 2]`. */
export type Path = [string, ...Step[]];

export const childOf = (value: WireValue | undefined, step: Step): WireValue | undefined =>
  typeof step === "number" ? value?.L?.[step] : attribute(value?.M, step);

export const valueAt = (item: WireItem | undefined, path: Path): WireValue | undefined =>
  path.reduce<WireValue | undefined>(childOf, { M: item });

export const startsWith = (path: Path, start: Path): boolean => start.every((step, at) => step === path[at]);

/** Gathers things by the step that their path takes at `depth`, with a list's indexes in order. */
export function byStep<Thing extends { path: Path }>(things: Thing[], depth: number): [Step, Thing[]][] {
  const groups = new Map<Step, Thing[]>();
  for (const thing of things) {
    const step = thing.path[depth] as Step;
    groups.set(step, [...(groups.get(step) ?? []), thing]);
  }
  return [...groups].sort(([left], [right]) => (typeof left === "number" ? left - Number(right) : 0));
}

/** DynamoDB refuses `a` beside `a.b`, and `a.b` beside `a[0]`. */
export function checkApart(things: { path: Path }[], depth = 0): void {
  if (things.length < 2) return;
  const kinds = new Set(things.map(({ path }) => typeof path[depth]));
  if (kinds.size > 1 || kinds.has("undefined")) doubt("two paths of one expression overlap or conflict");
  for (const [, group] of byStep(things, depth)) checkApart(group, depth + 1);
}

/** The parts of a value that the paths name. The paths are apart. */
export function select(value: WireValue | undefined, things: { path: Path }[], depth = 0): WireValue | undefined {
  if (things[0]?.path.length === depth) return value;
  const found = byStep(things, depth).flatMap(([step, group]) => {
    const part = select(childOf(value, step), group, depth + 1);
    return part ? [[step, part] as const] : [];
  });
  if (!found.length) return undefined;
  return value?.L ? { L: found.map(([, part]) => part) } : { M: Object.fromEntries(found) };
}
