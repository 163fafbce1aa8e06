import { doubt } from "./unsure.ts";
import { checkedName, checkSize, isObject, normalValue, type WireInput, type WireValue } from "./values.ts";

const MOST_PLACEHOLDER_LENGTH = 255;

/** One request's `#names` and `:values`. DynamoDB wants each one that is used defined, and each one defined used. */
export class Placeholders {
  readonly #names: Map<string, string>;
  readonly #values: Map<string, WireValue>;
  readonly #used = new Set<string>();

  constructor(input: WireInput) {
    this.#names = definitions(input.ExpressionAttributeNames, checkedName);
    this.#values = definitions(input.ExpressionAttributeValues, normalValue);
    checkSize(Object.fromEntries(this.#values));
  }

  name(placeholder: string): string {
    this.#used.add(placeholder);
    return this.#names.get(placeholder) ?? doubt("an expression uses a #name that is not defined");
  }

  value(placeholder: string): WireValue {
    this.#used.add(placeholder);
    return this.#values.get(placeholder) ?? doubt("an expression uses a :value that is not defined");
  }

  checkAllUsed(): void {
    if (this.#used.size < this.#names.size + this.#values.size) doubt("a #name or a :value is defined and not used");
  }
}

function definitions<Meaning>(given: unknown, check: (meaning: unknown) => Meaning): Map<string, Meaning> {
  if (given === undefined) return new Map();
  const entries = isObject(given) ? Object.entries(given) : [];
  if (!entries.length) doubt("ExpressionAttributeNames or ExpressionAttributeValues is empty");
  if (entries.some(([placeholder]) => placeholder.length > MOST_PLACEHOLDER_LENGTH))
    doubt(`a #name or a :value is longer than ${MOST_PLACEHOLDER_LENGTH} characters`);
  return new Map(entries.map(([placeholder, meaning]) => [placeholder, check(meaning)]));
}
