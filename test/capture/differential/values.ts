import Big from "big.js";

export const TYPES = ["S", "N", "B", "BOOL", "NULL", "SS", "NS", "BS", "L", "M"];

/** These can stand in an expression as they are. The others need a #name. */
export const PLAIN_NAMES = ["a", "b", "c", "qty", "price_2", "B", "M", "toString", "valueOf"];
const AWKWARD_NAMES = ["status", "size", "a.b", "a[0]", "0", "#g1", "two words", "é😀", "constructor"];

const STRINGS = ["", "a", "ab", "abc", "b", "A", "10", "9", "é", "\uffff", "😀", "a\u0000", ":v0 OR #n0"];
const NUMBERS = ["0", "1", "2", "3", "-1", "10", "0.1", "0.2", "2.5", "-0.5", "9007199254740993"];
const SPELLINGS = ["1.0", "01", "+2", ".10", "3.", "1e1", "25E-1", "-0", "0.000"];
const EXTREMES = ["9".repeat(38), `-${"9".repeat(38)}`, "1e-130", "9.9e125", `0.${"3".repeat(38)}`];
const BYTES = [[], [0], [1], [1, 2], [1, 2, 3], [127], [128], [255], [255, 1]];

export const times = (count, make) => Array.from({ length: count }, (_, at) => make(at));
export const typeOf = (value) => Object.keys(value)[0];
const decimal = (numeral) => Big(numeral.replace(/^\+/, "")).toFixed();

/** Makes attribute values as the low-level client takes them. Few choices, so that comparisons often hold. */
export class Values {
  #random;

  constructor(random) {
    this.#random = random;
  }

  name() {
    // Rare, because the SDK drops this one from an item that it reads, and capture must then step aside.
    if (this.#random.chance(0.003)) return "__proto__";
    return this.#random.pick(this.#random.chance(0.7) ? PLAIN_NAMES : AWKWARD_NAMES);
  }

  item(least, most, depth = 0) {
    return Object.fromEntries(times(this.#random.between(least, most), () => [this.name(), this.any(depth)]));
  }

  any(depth = 0) {
    return this.of(this.#random.pick(depth > 2 ? TYPES.slice(0, -2) : [...TYPES, "N", "L", "M"]), depth);
  }

  of(type, depth = 0) {
    const random = this.#random;
    if (type === "BOOL") return { BOOL: random.chance(0.5) };
    if (type === "NULL") return { NULL: true };
    if (type === "L") return { L: times(random.between(0, 3), () => this.any(depth + 1)) };
    if (type === "M") return { M: this.item(0, 3, depth + 1) };
    if (type.length === 1) return { [type]: this.#scalar(type) };
    const members = times(random.between(1, 3), () => this.#scalar(type[0]));
    const distinct = new Map(members.map((member) => [type === "NS" ? decimal(member) : `${member}`, member]));
    return { [type]: [...distinct.values()] };
  }

  #scalar(type) {
    const random = this.#random;
    if (type === "S") return random.pick(STRINGS);
    if (type === "B") return Uint8Array.from(random.pick(BYTES));
    if (random.chance(0.75)) return random.pick(random.chance(0.8) ? NUMBERS : SPELLINGS);
    if (random.chance(0.2)) return random.pick(EXTREMES);
    const digits = times(38, () => random.between(1, 4)).join("");
    return `${digits.slice(0, 30)}.${digits.slice(30)}`;
  }
}

/** Every path of an item, with what it holds. */
export function placesIn(value, path = []) {
  const children = value.L ? [...value.L.entries()] : Object.entries(value.M ?? {});
  return children.flatMap(([step, child]) => [
    { path: [...path, step], value: child },
    ...placesIn(child, [...path, step]),
  ]);
}

export function toWire(data) {
  const text = JSON.stringify(data, (_, part) =>
    part instanceof Uint8Array ? Buffer.from(part).toString("base64") : part,
  );
  return text && JSON.parse(text);
}

/**
 * Hides the order of a set, which nothing promises, and three habits of DynamoDB Local. It leaves `1.50` untrimmed
 * inside a list or in the reply to an update. It reports capacity unasked when a delete finds no item. And it ends the
 * reason for a failed ConditionCheck, unlike the others, with a full stop.
 */
export function comparable(data) {
  return JSON.parse(JSON.stringify(toWire(data) ?? null), (name, part) => {
    if (name === "ConsumedCapacity") return undefined;
    if (part === "The conditional request failed.") return part.slice(0, -1);
    if (name === "N" && typeof part === "string") return decimal(part);
    if (/^[SNB]S$/.test(name) && Array.isArray(part)) return (name === "NS" ? part.map(decimal) : part).sort();
    return part;
  });
}
