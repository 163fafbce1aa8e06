import { IdempotencyError } from "./errors.ts";

// biome-ignore lint/suspicious/noExplicitAny: callbacks such as `key: (event) => event.id` must compile unannotated.
export type Untyped = any;

export function checkNumber(name: string, value: number | undefined, least: number): void {
  if (value !== undefined && !(Number.isFinite(value) && value >= least)) {
    throw mustBe(name, `a number, at least ${least}`);
  }
}

export function checkChoice<Choice>(name: string, value: Choice | undefined, choices: Choice[]): void {
  if (value !== undefined && !choices.includes(value)) throw mustBe(name, choices.join(" or "));
}

export function mustBe(name: string, what: string): IdempotencyError {
  return new IdempotencyError("invalid_options", `\`${name}\` must be ${what}.`);
}

/** Read on each use, so that a module can be imported before its environment is set. */
export function tableName(given: string | undefined, option: string, variable: string): string {
  const name = given || process.env[variable];
  if (!name) throw new IdempotencyError("missing_table", `Set ${variable}, or pass \`${option}\`.`);
  return name;
}
