import Big from "big.js";
import { doubt } from "./unsure.ts";

/** A constructor of our own, which the user's settings of big.js do not reach. */
const Decimal = Big();
const NUMERAL = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,4})?$/i;
const MOST_DIGITS = 38;
const LEAST_EXPONENT = -130;
const MOST_EXPONENT = 125;

function parse(numeral: string): Big {
  if (!NUMERAL.test(numeral)) doubt("a number is not a decimal numeral");
  return new Decimal(numeral.replace(/^\+/, ""));
}

function format(number: Big): string {
  if (number.eq(0)) return "0";
  if (number.c.length > MOST_DIGITS) doubt(`a number has more than ${MOST_DIGITS} digits`);
  if (number.e < LEAST_EXPONENT || number.e > MOST_EXPONENT) doubt("a number is outside DynamoDB's range");
  return number.toFixed();
}

/** As DynamoDB returns it: no exponent, and no zero that says nothing. */
export const normalNumber = (numeral: string): string => format(parse(numeral));

export const compareNumbers = (left: string, right: string): number => parse(left).cmp(parse(right));

export const calculate = (left: string, operator: "+" | "-", right: string): string =>
  format(operator === "+" ? parse(left).plus(parse(right)) : parse(left).minus(parse(right)));
