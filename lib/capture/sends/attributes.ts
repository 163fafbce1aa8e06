import { createHash } from "node:crypto";
import { isUint8Array } from "node:util/types";
import type { StoredAttributes } from "../../format/forwarded-send.ts";
import { demand, isText, membersOf } from "./rules.ts";

const NAME = /^(?!aws\.|amazon\.|__proto__$)(?=.{1,256}$)[\w-]+(\.[\w-]+)*$/i;
const NUMBER = /^-?(\d+)(?:\.(\d+))?(?:[eE][+-]?\d{1,2})?$/;

/** A copy of a message's attributes, by the rules that SQS and SNS share. `types` are the service's data types. */
export function storedAttributes(given: unknown, types: RegExp): StoredAttributes | undefined {
  if (given === undefined) return undefined;
  const attributes = Object.entries(membersOf(given, "attributes"));
  demand(attributes.length === Object.keys(given as object).length, "an attribute has no value");
  demand(attributes.length <= 10, "it has more than 10 attributes");
  return Object.fromEntries(
    attributes.map(([name, attribute]) => {
      demand(NAME.test(name), "the service may refuse an attribute's name");
      const { DataType, ...values } = membersOf(attribute, "attribute");
      const refused = `the service may refuse its attribute ${name}`;
      demand(isText(DataType, 256) && types.test(DataType) && Object.keys(values).length === 1, refused);
      const { StringValue, BinaryValue } = values;
      if (DataType.startsWith("Binary")) {
        demand(isUint8Array(BinaryValue) && BinaryValue.length, refused);
        return [name, { DataType, BinaryValue: Buffer.from(BinaryValue).toString("base64") }];
      }
      demand(isText(StringValue) && (!DataType.startsWith("Number") || isNumber(StringValue)), refused);
      return [name, { DataType, StringValue }];
    }),
  );
}

/** At most 38 digits, between 10^-128 and 10^126. */
function isNumber(text: string): boolean {
  const [, whole, fraction = ""] = NUMBER.exec(text) ?? [];
  const size = Math.abs(Number(text));
  return whole !== undefined && whole.length + fraction.length <= 38 && (!size || (size > 1e-128 && size < 1e126));
}

const bytesOf = ({ StringValue, BinaryValue = "" }: StoredAttributes[string]): Buffer =>
  StringValue ? Buffer.from(StringValue) : Buffer.from(BinaryValue, "base64");

/** As the services count them towards a message's size. */
export function attributeBytes(attributes: StoredAttributes = {}): number {
  return Object.entries(attributes).reduce(
    (bytes, [name, attribute]) => bytes + Buffer.byteLength(name + attribute.DataType) + bytesOf(attribute).length,
    0,
  );
}

/** SQS's digest: by name, each part after its length, and before the value a byte that tells text from binary. */
export function attributesMd5(attributes: StoredAttributes = {}): string | undefined {
  const sorted = Object.entries(attributes).sort(([one], [other]) => (one < other ? -1 : 1));
  if (!sorted.length) return undefined;
  const md5 = createHash("md5");
  function add(part: Buffer): void {
    const length = Buffer.alloc(4);
    length.writeUInt32BE(part.length);
    md5.update(length).update(part);
  }
  for (const [name, attribute] of sorted) {
    add(Buffer.from(name));
    add(Buffer.from(attribute.DataType));
    md5.update(Buffer.of(attribute.StringValue ? 1 : 2));
    add(bytesOf(attribute));
  }
  return md5.digest("hex");
}
