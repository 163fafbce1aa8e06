import { Random } from "../../simulation/random.ts";
import { randomGet, randomWrite, slotsOf } from "./requests.ts";
import { times } from "./values.ts";

const ACTIONS = ["Put", "Put", "Delete", "Update", "Update", "Update", "Update"];

/**
 * A handler's calls, as stages that run one after another. The calls of a stage run at once. Most programs keep to what
 * capture can hold back (reads first, one write to an item), and the others make it step aside part of the way through.
 */
export function programOf(seed, tables) {
  const random = new Random(`program ${seed}`);
  const slots = slotsOf(random, seed, tables);
  const untouched = [...slots];
  const written = [];

  function take(mayRepeat = true) {
    const repeats = mayRepeat && written.length && random.chance(0.04);
    if (repeats || !untouched.length) return random.pick(written);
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
    if (random.chance(0.04)) stages.push([read()]);
  }
  return { slots: slots.filter((slot) => slot === slots[0] || written.includes(slot)), stages };
}
