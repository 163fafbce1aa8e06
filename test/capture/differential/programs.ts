import { Random } from "../../simulation/random.ts";
import { randomGet, randomWrite, slotsOf } from "./requests.ts";
import { rivalOf } from "./rival.ts";
import { times } from "./values.ts";

const ACTIONS = ["Put", "Put", "Delete", "Update", "Update", "Update", "Update"];

/**
 * A handler's calls, as stages that run one after another. The calls of a stage run at once. `repeats` is the chance
 * that a write is to an item which the program has already written, and that a read of any item follows it.
 */
export function programOf(seed, tables, repeats = 0.04) {
  const random = new Random(`program ${seed}`);
  const slots = slotsOf(random, seed, tables);
  const untouched = [...slots];
  const written = [];
  const got = [];
  let repeatsItem = false;

  function take(mayRepeat = true) {
    const isRepeat = mayRepeat && written.length && random.chance(repeats);
    if (isRepeat || !untouched.length) {
      repeatsItem = true;
      return random.pick(written);
    }
    const [slot] = untouched.splice(random.between(0, untouched.length - 1), 1);
    written.push(slot);
    return slot;
  }

  function single(slot) {
    const action = random.pick(ACTIONS);
    return { operation: `${action}Item`, ...randomWrite(random, action, slot) };
  }

  function transaction() {
    const members = times(random.between(1, 3), () => {
      const action = random.pick([...ACTIONS, "ConditionCheck"]);
      return { action, ...randomWrite(random, action, take(), "transaction") };
    });
    return {
      operation: "TransactWriteItems",
      input: { TransactItems: members.map(({ action, input }) => ({ [action]: input })) },
      productions: members.flatMap(({ action, productions }) => [`${action} in a transaction`, ...productions]),
    };
  }

  function batch() {
    const RequestItems = {};
    for (const slot of times(random.between(1, 3), () => take())) {
      const action = random.pick(["Put", "Put", "Delete"]);
      const { Item, Key } = randomWrite(random, action, slot, "batch").input;
      RequestItems[slot.TableName] = [...(RequestItems[slot.TableName] ?? []), { [`${action}Request`]: { Item, Key } }];
    }
    return { operation: "BatchWriteItem", input: { RequestItems } };
  }

  /** A read that the kit lets pass shows nothing of the evaluator, so its productions do not count. */
  function read() {
    const slot = random.pick(slots);
    got.push(slot);
    if (random.chance(0.6)) return { operation: "GetItem", input: randomGet(random, slot).input };
    const input = {
      TableName: tables.ranged,
      KeyConditionExpression: "pk = :pk",
      ExpressionAttributeValues: { ":pk": slots[0].Key.pk },
      ConsistentRead: true,
    };
    return { operation: "Query", input };
  }

  const stages = times(random.chance(0.3) ? 1 : 0, () => [read()]);
  for (let left = random.between(1, 3); left > 0; left--) {
    const kind = random.fraction();
    if (kind < 0.2) stages.push([transaction()]);
    else if (kind < 0.3) stages.push([batch()]);
    else if (kind < 0.4 && untouched.length > 1) stages.push(times(2, () => single(take(false))));
    else stages.push([single(take())]);
    if (random.chance(0.25)) stages.push([{ operation: "GetItem", ...randomGet(random, written.at(-1)) }]);
    if (random.chance(repeats)) stages.push([read()]);
  }
  const used = slots.filter((slot) => slot === slots[0] || written.includes(slot) || got.includes(slot));
  return { slots: used, stages, repeatsItem, rival: rivalOf(seed, [...written, ...got], stages.length) };
}
