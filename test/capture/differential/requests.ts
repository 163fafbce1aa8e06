import { Draft } from "./grammar.ts";
import { times, Values } from "./values.ts";

const keyed = (...names) => names.map((AttributeName, at) => ({ AttributeName, KeyType: at ? "RANGE" : "HASH" }));
const typed = (types) =>
  Object.entries(types).map(([AttributeName, AttributeType]) => ({ AttributeName, AttributeType }));

/** Between them: a key of each type, a sort key, and an index. */
export const TABLES = {
  ranged: {
    KeySchema: keyed("pk", "sk"),
    AttributeDefinitions: typed({ pk: "S", sk: "N", tag: "S" }),
    GlobalSecondaryIndexes: [
      { IndexName: "byTag", KeySchema: keyed("tag"), Projection: { ProjectionType: "KEYS_ONLY" } },
    ],
  },
  hashed: { KeySchema: keyed("id"), AttributeDefinitions: typed({ id: "B" }) },
};

/** The items that one seed may touch, some of which exist. `tables` gives each of TABLES its real name. */
export function slotsOf(random, seed, tables) {
  const make = new Values(random);
  const ranged = (sk) => ({ TableName: tables.ranged, Key: { pk: { S: `seed ${seed}` }, sk: { N: `${sk}` } } });
  const hashed = (at) => ({
    TableName: tables.hashed,
    Key: { id: { B: Uint8Array.from(Buffer.from(`${seed}/${at}`)) } },
  });
  return [...times(5, ranged), ...times(3, hashed)].map((slot) => ({
    ...slot,
    item: random.chance(0.8) ? { ...make.item(3, 12), ...slot.Key } : undefined,
  }));
}

const EXPRESSIONS = ["UpdateExpression", "ProjectionExpression", "ConditionExpression"];
const nest = (levels) => (levels ? { L: [nest(levels - 1)] } : { S: "deep" });
const BAD_VALUES = [
  { SS: [] },
  { SS: ["a", "a"] },
  { NS: ["1", "1.0"] },
  { N: "1".repeat(39) },
  { N: "1e126" },
  { N: "1e-131" },
  { N: "NaN" },
  { N: "" },
  { NULL: false },
  { L: [{ BS: [] }] },
  nest(33),
];

function rewrite(input, change) {
  const parameter = EXPRESSIONS.find((name) => input[name]) ?? "ConditionExpression";
  input[parameter] = change(input[parameter] ?? "attribute_not_exists(a)");
}

function setAttribute(input, name, value) {
  if (input.Item) input.Item = { ...input.Item, [name]: value };
  else if (!input.UpdateExpression) input.Key = { ...input.Key, [name]: value };
  else {
    const rest = /set\s/i.test(input.UpdateExpression) ? input.UpdateExpression : `SET z = a ${input.UpdateExpression}`;
    input.UpdateExpression = rest.replace(/set\s/i, `SET ${name} = :bad, `);
    input.ExpressionAttributeValues = { ...input.ExpressionAttributeValues, ":bad": value };
  }
}

/** Each spoils a request, or very likely does. */
const FAULTS = [
  (input, random) => setAttribute(input, "bad", random.pick(BAD_VALUES)),
  (input, random) => setAttribute(input, random.pick(["pk", "id", "tag"]), random.pick([{ S: "" }, { BOOL: true }])),
  (input) => Object.assign(input, { ExpressionAttributeNames: { ...input.ExpressionAttributeNames, "#unused": "a" } }),
  (input, random) => Object.assign(input, { ExpressionAttributeNames: random.pick([undefined, {}]) }),
  (input, random) => Object.assign(input, { ExpressionAttributeValues: random.pick([undefined, {}]) }),
  (input, random) => Object.assign(input, { ReturnValues: random.pick(["ALL_NEW", "all_old"]) }),
  (input) => rewrite(input, (text) => `((${text}))`),
  (input) => rewrite(input, (text) => text.replace(/\b(a|b|c|qty|new\d)\b/, "Status")),
  (input) => rewrite(input, (text) => text + " ".repeat(4097)),
  ...times(
    4,
    () => (input, random) =>
      rewrite(input, (text) => {
        const tokens = text.match(/[#:]?\w+|<>|[<>]=|\S/g);
        const stray = random.pick([...tokens, ..."( ) , . + = $ NOT AND SET size".split(" ")]);
        tokens.splice(random.between(0, tokens.length), random.between(0, 1), ...(random.chance(0.7) ? [stray] : []));
        return tokens.join(" ");
      }),
  ),
];

function finished(random, draft, input) {
  Object.assign(input, draft.placeholders());
  if (random.chance(0.05)) random.pick(FAULTS)(input, random);
  return { input, productions: [...draft.productions] };
}

/** The same key, now and then in another spelling. */
const spelled = (random, Key) => (Key.sk && random.chance(0.2) ? { ...Key, sk: { N: `${Key.sk.N}.0` } } : Key);

const RETURN_VALUES = {
  Put: ["NONE", "ALL_OLD"],
  Delete: ["NONE", "ALL_OLD"],
  Update: ["NONE", "ALL_OLD", "ALL_NEW", "ALL_NEW", "UPDATED_OLD", "UPDATED_NEW"],
};

/** `form` is "alone", "transaction" or "batch": each takes fewer parameters than the last. */
export function randomWrite(random, action, { TableName, Key, item }, form = "alone") {
  const draft = new Draft(random, item, Object.keys(Key));
  const key = spelled(random, Key);
  const input = { TableName, ...(action === "Put" ? { Item: { ...draft.make.item(0, 6), ...key } } : { Key: key }) };
  if (action === "Update") input.UpdateExpression = draft.update();
  if (random.chance(0.1) && action === "Put") setAttribute(input, "tag", { S: "indexed" });
  if (action === "ConditionCheck" || (form !== "batch" && random.chance(0.6))) {
    input.ConditionExpression = draft.condition();
    if (random.chance(0.3)) input.ReturnValuesOnConditionCheckFailure = random.pick(["ALL_OLD", "ALL_OLD", "NONE"]);
  }
  if (form === "alone" && random.chance(0.6)) input.ReturnValues = random.pick(RETURN_VALUES[action]);
  return finished(random, draft, input);
}

export function randomGet(random, { TableName, Key, item }) {
  const draft = new Draft(random, item, []);
  const input = { TableName, Key: spelled(random, Key), ConsistentRead: random.chance(0.5) };
  if (random.chance(0.6)) input.ProjectionExpression = draft.projection();
  return finished(random, draft, input);
}
