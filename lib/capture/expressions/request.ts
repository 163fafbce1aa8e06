import { type Condition, parseCondition } from "./condition.ts";
import { checkApart, type Path } from "./paths.ts";
import { Placeholders } from "./placeholders.ts";
import { Reader } from "./reader.ts";
import { doubt, orUnsure } from "./unsure.ts";
import { type Change, parseUpdate } from "./update-grammar.ts";
import { checkSize, normalItem, type WireInput, type WireItem } from "./values.ts";

export type WriteAction = "Put" | "Update" | "Delete" | "ConditionCheck";

/** A write that is valid as far as can be told without its table. */
export type Write = {
  /** The input, as a transaction takes it. */
  member: WireInput;
  /** A put's item. */
  item: WireItem | undefined;
  condition: Condition | undefined;
  changes: Change[];
};

const TABLE_NAME = /^(arn:[\w:-]+:table\/)?[\w.-]{3,255}$/;

/** Parameters that are answered at the call, and so are not sent with the commit, and the settings understood. */
const REPLY_SETTINGS: Record<string, unknown[]> = {
  ReturnValues: ["NONE", "ALL_OLD"],
  ReturnValuesOnConditionCheckFailure: ["NONE", "ALL_OLD"],
  ReturnConsumedCapacity: ["NONE"],
  ReturnItemCollectionMetrics: ["NONE"],
};
const UPDATE_SETTINGS = {
  ...REPLY_SETTINGS,
  ReturnValues: ["NONE", "ALL_OLD", "ALL_NEW", "UPDATED_OLD", "UPDATED_NEW"],
};
const GET_SETTINGS = { ConsistentRead: [true, false], ReturnConsumedCapacity: ["NONE"] };

const FIGURES = ["ReturnConsumedCapacity", "ReturnItemCollectionMetrics"];

const EVERY_WRITE = ["TableName", "ConditionExpression", "ExpressionAttributeNames", "ExpressionAttributeValues"];
const PARAMETERS = {
  Put: [...EVERY_WRITE, "Item"],
  Update: [...EVERY_WRITE, "Key", "UpdateExpression"],
  Delete: [...EVERY_WRITE, "Key"],
  ConditionCheck: [...EVERY_WRITE, "Key"],
  Get: ["TableName", "Key", "ProjectionExpression", "ExpressionAttributeNames"],
};

export function parseWrite(action: WriteAction, input: WireInput): Write {
  const member = withoutSettings(input, PARAMETERS[action], action === "Update" ? UPDATE_SETTINGS : REPLY_SETTINGS);
  if (typeof input.TableName !== "string" || !TABLE_NAME.test(input.TableName)) doubt("the TableName is not valid");
  const item = action === "Put" ? normalItem(input.Item) : undefined;
  if (item) checkSize(item);
  const placeholders = new Placeholders(input);
  const isConditional = action === "ConditionCheck" || input.ConditionExpression !== undefined;
  const condition = isConditional ? parseCondition(input.ConditionExpression, placeholders) : undefined;
  const changes = action === "Update" ? parseUpdate(input.UpdateExpression, placeholders) : [];
  placeholders.checkAllUsed();
  return { member, item, condition, changes };
}

/** Whether a member of a transaction can say all that this write says, so that DynamoDB judges the two alike. */
export function isTransactable(action: WriteAction, input: WireInput): boolean {
  const settings = action === "Update" ? UPDATE_SETTINGS : REPLY_SETTINGS;
  const isUnderstood = orUnsure(() => withoutSettings(input, PARAMETERS[action], settings)).kind !== "unsure";
  // An update alone may have no expression, and one in a transaction may not.
  return isUnderstood && (action !== "Update" || input.UpdateExpression !== undefined);
}

/** What a get asks for: nothing, when it wants the whole item. */
export function parseProjection(input: WireInput): { path: Path }[] | undefined {
  withoutSettings(input, PARAMETERS.Get, GET_SETTINGS);
  const placeholders = new Placeholders(input);
  let projection: { path: Path }[] | undefined;
  if (input.ProjectionExpression !== undefined) {
    const reader = new Reader("ProjectionExpression", input.ProjectionExpression, placeholders);
    projection = reader.list(() => ({ path: reader.path() }));
    reader.end();
    checkApart(projection);
  }
  placeholders.checkAllUsed();
  return projection;
}

function withoutSettings(input: WireInput, parameters: string[], settings: Record<string, unknown[]>): WireInput {
  const entries = Object.entries(input).filter(([, value]) => value !== undefined);
  for (const [name, value] of entries) {
    if (parameters.includes(name)) continue;
    if (!Object.hasOwn(settings, name)) doubt(`the parameter ${name} is legacy or unknown: use expressions`);
    if (FIGURES.includes(name) && value !== "NONE") doubt(`${name} asks for figures that only DynamoDB has: remove it`);
    if (!settings[name]?.includes(value)) doubt(`${name} is not ${settings[name]?.join(" or ")}`);
  }
  return Object.fromEntries(entries.filter(([name]) => parameters.includes(name)));
}
