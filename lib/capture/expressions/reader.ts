import type { Path } from "./paths.ts";
import type { Placeholders } from "./placeholders.ts";
import { isReserved } from "./reserved-words.ts";
import { doubt } from "./unsure.ts";
import { MOST_LEVELS, type WireValue } from "./values.ts";

export const MOST_EXPRESSION_BYTES = 4096;
export const MOST_OPERATORS = 300;
/** The last choice takes any stray character, which no rule of the grammar then accepts. */
const TOKEN = /[#:]?\w+|<>|<=|>=|[^ \t\r\n]/g;

/** Walks one expression's tokens, and reads what the three grammars share: paths, values and lists. */
export class Reader {
  /** Operators and functions met so far. */
  operators = 0;
  readonly paths: Path[] = [];
  readonly #parameter: string;
  readonly #placeholders: Placeholders;
  readonly #tokens: string[];
  /** Where each opening parenthesis closes. */
  readonly #closes = new Map<number, number>();
  #at = 0;

  constructor(parameter: string, text: unknown, placeholders: Placeholders) {
    this.#parameter = parameter;
    this.#placeholders = placeholders;
    if (typeof text !== "string") this.refuse("is missing");
    if (text.length > MOST_EXPRESSION_BYTES) this.refuse("is longer than 4 KB");
    this.#tokens = text.match(TOKEN) ?? [];
    const open: number[] = [];
    this.#tokens.forEach((token, at) => {
      if (token === "(") open.push(at);
      if (token !== ")") return;
      const start = open.pop() ?? this.refuseSyntax();
      if (this.#closes.get(start + 1) === at - 1) this.refuse("has redundant parentheses");
      this.#closes.set(start, at);
    });
    if (open.length) this.refuseSyntax();
  }

  refuse(fault: string): never {
    return doubt(`the ${this.#parameter} ${fault}`);
  }

  refuseSyntax(): never {
    return this.refuse("has a syntax error");
  }

  get done(): boolean {
    return this.#at >= this.#tokens.length;
  }

  /** If a parenthesis opens here: the token after it closes, in capitals, or "" at the end of the expression. */
  afterParentheses(): string | undefined {
    const close = this.#closes.get(this.#at);
    return close === undefined ? undefined : (this.#tokens[close + 1] ?? "").toUpperCase();
  }

  /** Takes the next token if it is one of these symbols or keywords. A keyword may be in any case. */
  take<Token extends string>(...choices: Token[]): Token | undefined {
    const next = this.#tokens[this.#at];
    const taken = choices.find((choice) => choice === next?.toUpperCase());
    if (taken) this.#at++;
    return taken;
  }

  takeOperator<Token extends string>(...choices: Token[]): Token | undefined {
    const taken = this.take(...choices);
    if (taken) this.operators++;
    return taken;
  }

  /** Takes the name of one of these functions, whose case matters, and its opening parenthesis. */
  takeFunction<Name extends string>(...names: Name[]): Name | undefined {
    const taken = names.find((name) => name === this.#tokens[this.#at]);
    if (!taken || this.#tokens[this.#at + 1] !== "(") return undefined;
    this.#at += 2;
    this.operators++;
    return taken;
  }

  takeValue(): WireValue | undefined {
    return this.#tokens[this.#at]?.startsWith(":") ? this.#placeholders.value(this.#next(/^:\w/)) : undefined;
  }

  expect(token: string): void {
    if (!this.take(token)) this.refuseSyntax();
  }

  /** Passes on what was read inside parentheses, once they have closed. */
  closed<Inside>(inside: Inside): Inside {
    this.expect(")");
    return inside;
  }

  list<Member>(read: () => Member): Member[] {
    const members = [read()];
    while (this.take(",")) members.push(read());
    return members;
  }

  path(): Path {
    const path: Path = [this.#name()];
    for (let opener = this.take(".", "["); opener; opener = this.take(".", "[")) {
      path.push(opener === "." ? this.#name() : Number(this.#next(/^(0|[1-9]\d{0,8})$/)));
      if (opener === "[") this.expect("]");
    }
    if (path.length > MOST_LEVELS) this.refuse("has a path of 32 levels or more");
    this.paths.push(path);
    return path;
  }

  end(): void {
    if (!this.done) this.refuseSyntax();
    if (this.operators > MOST_OPERATORS) this.refuse(`has more than ${MOST_OPERATORS} operators`);
  }

  #name(): string {
    const token = this.#next(/^(#\w|[A-Za-z])/);
    if (token.startsWith("#")) return this.#placeholders.name(token);
    if (this.#tokens[this.#at] === "(") this.refuse("calls a function that is unknown, or not allowed there");
    if (isReserved(token)) this.refuse(`uses the reserved word ${token.toUpperCase()} as a name`);
    return token;
  }

  #next(shape: RegExp): string {
    const token = this.#tokens[this.#at++] ?? "";
    return shape.test(token) ? token : this.refuseSyntax();
  }
}
