import { Random } from "../../simulation/random.ts";
import { typeOf, Values } from "./values.ts";

/**
 * In three programs of ten, another writer changes one of the program's items after the stage `afterStage`. Its write
 * rests on nothing that it has read: one that looks at an item and adds an attribute to it is capture's known limit.
 */
export function rivalOf(seed, slots, stageCount) {
  const random = new Random(`rival ${seed}`);
  if (!random.chance(0.3)) return undefined;
  const afterStage = random.between(0, stageCount - 1);
  return { afterStage, ...writeTo(random, random.pick(slots)) };
}

function writeTo(random, { TableName, Key, item = {} }) {
  const make = new Values(random);
  const kind = random.fraction();
  if (kind < 0.15) return { operation: "DeleteItem", input: { TableName, Key } };
  if (kind < 0.3) return { operation: "PutItem", input: { TableName, Item: { ...make.item(1, 6), ...Key } } };

  const names = Object.keys(item).filter((name) => !Object.hasOwn(Key, name));
  const isNew = !names.length || kind < 0.45;
  const name = isNew ? `new${random.between(1, 9)}` : random.pick(names);
  const update = { TableName, Key, ExpressionAttributeNames: { "#name": name } };
  if (!isNew && kind < 0.6) return { operation: "UpdateItem", input: { ...update, UpdateExpression: "REMOVE #name" } };
  const ExpressionAttributeValues = { ":value": isNew ? make.any() : make.of(typeOf(item[name])) };
  const input = { ...update, UpdateExpression: "SET #name = :value", ExpressionAttributeValues };
  return { operation: "UpdateItem", input };
}
