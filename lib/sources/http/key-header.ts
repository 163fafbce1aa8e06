import { invalidKey } from "../../base/key.ts";

/** Room for a few repeats of the longest key, fully escaped. */
const MAX_HEADER_LENGTH = 4096;
/** An RFC 8941 string, or bare text up to a comma. */
const MEMBER = /[ \t]*(?:"((?:[ !#-[\]-~]|\\["\\])*)"[ \t]*|([^", \t][^,]*)?)(?:,|$)/y;

/** Gateways join repeated headers with commas, so a key that holds a comma must be quoted. */
export function keyFromHeader(values: string[]): string | undefined {
  const keys = new Set<string>();
  for (const value of values) {
    if (value.length > MAX_HEADER_LENGTH) throw invalidKey("The Idempotency-Key is over 255 characters.");
    for (MEMBER.lastIndex = 0; MEMBER.lastIndex < value.length; ) {
      const member = MEMBER.exec(value);
      if (!member) throw invalidKey("The quoted Idempotency-Key is not an RFC 8941 string.");
      const key = member[1]?.replace(/\\(.)/g, "$1") ?? member[2]?.replace(/(?<![ \t])[ \t]+$/, "");
      if (key) keys.add(key);
    }
  }
  if (keys.size > 1) {
    throw invalidKey("The request has two different idempotency keys. Quote a key that holds a comma.");
  }
  return [...keys][0];
}
