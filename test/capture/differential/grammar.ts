import { PLAIN_NAMES, placesIn, TYPES, times, typeOf, Values } from "./values.ts";

const SCALARS = ["S", "N", "B"];
const SETS = ["SS", "NS", "BS"];

const comparing = (comparator, types) => (draft) => {
  const { text, near } = draft.subject(types);
  return `${text} ${comparator} ${near()}`;
};

const TESTS = {
  "=": comparing("=", TYPES),
  "<>": comparing("<>", TYPES),
  "<": comparing("<", SCALARS),
  "<=": comparing("<=", SCALARS),
  ">": comparing(">", SCALARS),
  ">=": comparing(">=", SCALARS),
  BETWEEN(draft) {
    const { text, near } = draft.subject(SCALARS);
    return `${text} ${draft.keyword("BETWEEN")} ${near()} ${draft.keyword("AND")} ${near()}`;
  },
  IN(draft) {
    const { text, near } = draft.subject(TYPES);
    return `${text} ${draft.keyword("IN")} (${times(draft.random.between(1, 4), near).join(", ")})`;
  },
  "value on the left"(draft) {
    const { text, near } = draft.subject(SCALARS);
    return `${near()} ${draft.random.pick(["=", "<", ">="])} ${text}`;
  },
  size(draft) {
    const size = () => `size(${draft.path(draft.place(["S", "B", "L", "M", ...SETS]))})`;
    const other = draft.random.chance(0.2) ? size() : draft.value({ N: `${draft.random.between(0, 3)}` });
    return `${size()} ${draft.random.pick(["=", "<>", "<", ">="])} ${other}`;
  },
  attribute_exists: (draft) => `attribute_exists(${draft.path(draft.place(TYPES, 0.3))})`,
  attribute_not_exists: (draft) => `attribute_not_exists(${draft.path(draft.place(TYPES, 0.7))})`,
  attribute_type(draft) {
    const place = draft.place(TYPES);
    const type = draft.random.chance(0.6) ? place.type : draft.random.pick(TYPES);
    return `attribute_type(${draft.path(place)}, ${draft.value({ S: type })})`;
  },
  begins_with(draft) {
    const { text, near } = draft.subject(["S", "B"]);
    return `begins_with(${text}, ${near()})`;
  },
  "contains in text"(draft) {
    const { text, near } = draft.subject(["S", "B"]);
    return `contains(${text}, ${near()})`;
  },
  "contains in a set"(draft) {
    const place = draft.place(SETS);
    const member = place.value?.[place.type]?.[0];
    const known = member !== undefined && draft.random.chance(0.5);
    return `contains(${draft.path(place)}, ${known ? draft.value({ [place.type[0]]: member }) : draft.fresh(place.type[0])})`;
  },
  "contains in a list"(draft) {
    const place = draft.place(["L"]);
    const member = place.value?.L?.find((value) => !["L", "M", ...SETS].includes(typeOf(value)));
    return `contains(${draft.path(place)}, ${member ? draft.value(member) : draft.fresh("N")})`;
  },
};

/** DynamoDB rejects `((a = b))`. */
const enclose = (text) => (text.startsWith("(") && text.endsWith(")") ? text : `(${text})`);

const LOGIC = {
  AND: (draft, inner) => `${inner()} ${draft.keyword("AND")} ${inner()}`,
  OR: (draft, inner) => `${inner()} ${draft.keyword("OR")} ${inner()}`,
  NOT: (draft) => `${draft.keyword("NOT")} ${draft.produce(TESTS)}`,
  "NOT (…)": (draft, inner) => `${draft.keyword("NOT")} ${enclose(inner())}`,
  "(…) AND (…)": (_, inner) => `${enclose(inner())} AND ${enclose(inner())}`,
  "(… OR …)": (_, inner) => `(${inner()} OR ${inner()})`,
};

const arithmetic = (operator) => (draft) => {
  const target = draft.target(["N"]);
  return ["SET", `${target.text} = ${target.old()} ${operator} ${draft.fresh("N")}`];
};
const merging = (clause, types) => (draft) => {
  const { text, value, type } = draft.target(types);
  return [clause, `${text} ${value && draft.random.chance(0.3) ? draft.value(value) : draft.fresh(type)}`];
};

/** Each gives its clause and its text. */
const CHANGES = {
  "SET a value": (draft) => ["SET", `${draft.target(TYPES, 0.4).text} = ${draft.fresh(draft.random.pick(TYPES))}`],
  "SET a copy": (draft) => ["SET", `${draft.target(TYPES, 0.5).text} = ${draft.source(TYPES)}`],
  "SET +": arithmetic("+"),
  "SET -": arithmetic("-"),
  "SET from two operands"(draft) {
    const sum = `${draft.source(["N"])} ${draft.random.pick(["+", "-"])} ${draft.source(["N"])}`;
    return ["SET", `${draft.target(TYPES, 0.5).text} = ${draft.random.chance(0.2) ? `(${sum})` : sum}`];
  },
  if_not_exists(draft) {
    const { text } = draft.target(TYPES, 0.5);
    return ["SET", `${text} = if_not_exists(${text}, ${draft.source(TYPES)})`];
  },
  "if_not_exists twice"(draft) {
    const tried = () => draft.path(draft.place(TYPES, 0.6));
    const chain = `if_not_exists(${tried()}, if_not_exists(${tried()}, ${draft.fresh("S")}))`;
    return ["SET", `${draft.target(TYPES, 0.5).text} = ${chain}`];
  },
  list_append(draft) {
    const target = draft.target(["L"]);
    const operands = [target.old(), draft.source(["L"])];
    return ["SET", `${target.text} = list_append(${draft.random.chance(0.5) ? operands : operands.reverse()})`];
  },
  REMOVE: (draft) => ["REMOVE", draft.target(TYPES, 0.2).text],
  "ADD a number": merging("ADD", ["N"]),
  "ADD to a set": merging("ADD", SETS),
  DELETE: merging("DELETE", SETS),
};

/** All that a run must have seen answered in process. */
export const PRODUCTIONS = [
  ...Object.keys({ ...TESTS, ...LOGIC, ...CHANGES }),
  ...TYPES.map((type) => `a value of type ${type}`),
  ...["38 digits", "a plain name", "a #name", "a map's member", "a list's member", "(operand)", "two paths compared"],
  ...["lower case", "tight spacing", "several clauses", "a projection"],
];

/** Writes one request's expressions. It looks at the item, so that most of them are valid and many conditions hold. */
export class Draft {
  productions = new Set();
  #names = new Map();
  #values = new Map();
  #targets = [];
  #places;

  constructor(random, item, keyNames) {
    this.random = random;
    this.make = new Values(random);
    this.#places = placesIn({ M: item ?? {} }).filter(({ path }) => !keyNames.includes(path[0]));
  }

  condition() {
    const nested = (depth) =>
      depth < 3 && this.random.chance(0.4) ? this.produce(LOGIC, () => nested(depth + 1)) : this.produce(TESTS);
    return this.#spaced(nested(0));
  }

  update() {
    const clauses = new Map();
    for (const [clause, text] of times(this.random.between(1, 4), () => this.produce(CHANGES)))
      clauses.set(clause, [...(clauses.get(clause) ?? []), text]);
    if (clauses.size > 1) this.productions.add("several clauses");
    return this.#spaced([...clauses].map(([clause, texts]) => `${this.keyword(clause)} ${texts.join(", ")}`).join(" "));
  }

  projection() {
    this.productions.add("a projection");
    return this.#spaced(times(this.random.between(1, 4), () => this.target(TYPES, 0.2).text).join(", "));
  }

  placeholders() {
    return {
      ...(this.#names.size && { ExpressionAttributeNames: Object.fromEntries(this.#names) }),
      ...(this.#values.size && { ExpressionAttributeValues: Object.fromEntries(this.#values) }),
    };
  }

  produce(rules, ...rest) {
    const name = this.random.pick(Object.keys(rules));
    this.productions.add(name);
    return rules[name](this, ...rest);
  }

  keyword(word) {
    return this.#sometimes(0.1, "lower case") ? word.toLowerCase() : word;
  }

  /** Somewhere that holds one of the types, or else nothing. Now and then it holds another type. */
  place(types, missing = 0.1) {
    const { random } = this;
    const fitting = this.#places.filter(({ value }) => types.includes(typeOf(value)) || random.chance(0.005));
    if (fitting.length && !random.chance(missing)) {
      const place = random.pick(fitting);
      return { ...place, type: types.includes(typeOf(place.value)) ? typeOf(place.value) : types[0] };
    }
    const parents = this.#places.filter(({ value }) => value.M || value.L || random.chance(0.02));
    const parent = parents.length && random.chance(0.3) ? random.pick(parents) : { path: [], value: {} };
    const step = parent.value.L ? parent.value.L.length + random.between(0, 2) : `new${random.between(1, 9)}`;
    return { path: [...parent.path, step], type: random.pick(types) };
  }

  path({ path }) {
    if (path.length > 1) this.productions.add(typeof path.at(-1) === "number" ? "a list's member" : "a map's member");
    return path
      .map((step) => (typeof step === "number" ? `[${step}]` : `.${this.#name(step)}`))
      .join("")
      .slice(1);
  }

  value(value) {
    this.productions.add(`a value of type ${typeOf(value)}`);
    if (value.N?.length > 37) this.productions.add("38 digits");
    return this.#define(this.#values, ":", value);
  }

  fresh(type) {
    return this.value(this.make.of(type));
  }

  /** The left of a comparison, and a maker of operands to compare it with. */
  subject(types) {
    const place = this.place(types);
    const near = () => {
      const other = this.place([place.type], 0.3);
      if (this.#sometimes(other.value === place.value ? 0.01 : 0.2, "two paths compared")) return this.path(other);
      return place.value && this.random.chance(0.5) ? this.value(place.value) : this.fresh(place.type);
    };
    return { text: this.#sometimes(0.05, "(operand)") ? `(${this.path(place)})` : this.path(place), near };
  }

  /** Something for an update to read. */
  source(types) {
    const place = this.place(types, 0.3);
    return place.value ? this.path(place) : this.fresh(place.type);
  }

  /** A place that is, nearly always, apart from the earlier targets. */
  target(types, missing = 0.2) {
    const overlaps = ({ path }) =>
      this.#targets.some((other) => path.every((step, at) => at >= other.length || step === other[at]));
    let place = this.place(types, missing);
    while (overlaps(place) && this.random.chance(0.97)) place = this.place(types, 0.5);
    this.#targets.push(place.path);
    const text = this.path(place);
    const old = () =>
      this.random.chance(place.value ? 0.7 : 0.03) ? text : `if_not_exists(${text}, ${this.fresh(place.type)})`;
    return { ...place, text, old };
  }

  #name(name) {
    if ((PLAIN_NAMES.includes(name) || name.startsWith("new")) && this.#sometimes(0.6, "a plain name")) return name;
    this.productions.add("a #name");
    return this.#define(this.#names, "#", name);
  }

  /** `#g2` and `:g2` are what a guard would like to call its own. */
  #define(definitions, sign, meaning) {
    const placeholder = `${sign}${this.random.pick(["g", "g", "", "_x_"])}${definitions.size + 2}`;
    definitions.set(placeholder, meaning);
    return placeholder;
  }

  #spaced(text) {
    if (this.#sometimes(0.15, "tight spacing")) return text.replace(/ *([=<>+,()-]+) */g, "$1");
    return this.random.chance(0.1) ? ` ${text.replace(/[ (.[]/g, "\t$&\n")} ` : text;
  }

  #sometimes(probability, production) {
    return this.random.chance(probability) && this.productions.add(production);
  }
}
