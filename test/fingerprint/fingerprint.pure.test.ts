import { isDeepStrictEqual } from "node:util";
import fc from "fast-check";
import { idempotent } from "lambda-idempotency-kit";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { sha256 } from "../../lib/base/hash.ts";
import { canonicalHash } from "../../lib/fingerprint/canonical-json.ts";
import { post } from "../support/kit.ts";

// A failure prints its seed and path. FC_SEED=1 npx vitest run test/fingerprint/fingerprint.pure.test.ts tries another.
fc.configureGlobal({ seed: Number(process.env.FC_SEED ?? 20261225), numRuns: 300 });

/** The record that a request would reserve, or its refusal. These are pure functions of the request, so no table is needed. */
async function reservation(request, options = {}) {
  const sent = [];
  const client = { send: async ({ input }) => sent.push(input) };
  const response = await post(
    idempotent(async () => ({ statusCode: 200 }), { table: "t", client, ...options }),
    { key: "k", ...request },
  );
  return sent[0]?.Item ?? JSON.parse(response.body);
}
const fingerprint = async (body, options = {}) => (await reservation({ body }, options)).fingerprint.S;

/** RFC 8785, written the slow and obvious way. */
function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  return `{${Object.keys(value)
    .sort()
    .map((name) => `${JSON.stringify(name)}:${canonical(value[name])}`)}}`;
}

/** The same JSON with members reversed, every character escaped, numbers in exponent form, and spaces. */
function respell(value) {
  if (Array.isArray(value)) return `[ ${value.map(respell).join(" ,\n")} ]`;
  if (typeof value === "string")
    return `"${value.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)}"`;
  if (typeof value === "number") return value.toExponential().replace(/^(-?\d)e/, "$1.00E");
  if (typeof value !== "object" || value === null) return `${value}`;
  return `{\t${Object.entries(value)
    .reverse()
    .map(([name, member]) => `${respell(name)} : ${respell(member)}`)} }`;
}

const anyJson = fc.json({ stringUnit: "binary", maxDepth: 4 }).map((text) => JSON.parse(text));
// Few names and values, so that near misses are common.
const { tree } = fc.letrec((tie) => ({
  tree: fc.oneof(
    { maxDepth: 2 },
    fc.constantFrom(null, "null", 1, "1", "", ",", '"', true),
    fc.array(tie("tree"), { maxLength: 2 }),
    fc.dictionary(fc.constantFrom("a", "1", "__proto__", "toJSON"), tie("tree"), { maxKeys: 2 }),
  ),
}));

describe("the fingerprint", () => {
  test("is SHA-256 over RFC 8785 JSON of method, query and input", () =>
    fc.assert(
      fc.asyncProperty(anyJson, async (input) => {
        expect(canonicalHash(input)).toBe(sha256(canonical(input)));
        if (!/\d{16}|e[+-]/.test(JSON.stringify(input)))
          expect(await fingerprint(JSON.stringify(input))).toBe(
            sha256(canonical({ method: "POST", query: [], input })),
          );
      }),
    ));

  test("sorts names by UTF-16 code units, also across pieces of a large payload", () => {
    const rows = Array.from({ length: 3000 }, (_, at) => ({
      10: at,
      9: "😀",
      "\ufb33": "\ud800",
      "😀": [],
      ...(at % 3 && { [at]: {} }),
    }));
    expect(canonicalHash(rows)).toBe(sha256(canonical(rows)));
    expect(canonicalHash({ ...rows })).toBe(sha256(canonical({ ...rows })));
  });

  test("is the same for two spellings of one payload", () =>
    fc.assert(
      fc.asyncProperty(anyJson, async (value) => {
        expect(await fingerprint(Buffer.from(respell(value)))).toBe(await fingerprint(JSON.stringify(value)));
      }),
    ));

  test("differs whenever payloads differ", () =>
    fc.assert(
      fc.asyncProperty(tree, tree, async (...values) => {
        const [one, other] = values.map((value) => JSON.stringify(value));
        expect((await fingerprint(one)) === (await fingerprint(other))).toBe(
          isDeepStrictEqual(JSON.parse(one), JSON.parse(other)),
        );
      }),
    ));

  test.each([
    [{}],
    [{ schema: z.object({ n: z.union([z.number(), z.bigint()]) }) }],
    [{ schema: z.object({ n: z.coerce.bigint() }) }],
    [{ fingerprint: ({ n }) => [n] }],
    [{ fingerprint: ({ n }) => `account:${n}.5` }],
    [{ fingerprint: ({ n }) => new Set([n]) }],
  ])("keeps large integers apart, and joins their spellings (%#)", (options) =>
    fc.assert(
      fc.asyncProperty(fc.bigInt(-(10n ** 40n), 10n ** 40n), async (n) => {
        const plain = await fingerprint(`{"n":${n}}`, options);
        expect(await fingerprint(`{"n":${n + 1n}}`, options)).not.toBe(plain);
        expect(await fingerprint(`{"n":${n}.000e+0}`, options)).toBe(plain);
      }),
      { numRuns: 100 },
    ),
  );

  test.each([
    ["[9007199254740993,9007199254740992]", "[9007199254740992,9007199254740993]"],
    ["9007199254740993", '"9007199254740993e0"'],
    ["[0.123456789012345678901]", "[0.123456789012345678902]"],
    ["1e400", "1e401"],
    ["1e400", "null"],
    ["[1e-400]", "[0]"],
    ["{}", ""],
  ])("of %s is not that of %s", async (one, other) => {
    for (const options of [{}, { schema: z.unknown() }])
      expect(await fingerprint(one, options)).not.toBe(await fingerprint(other, options));
  });

  test.each([
    ["0.10000000000000001", "0.1"],
    ["-0", "0e5"],
    ["1000000000000000000000000000000", "1E30"],
    ['{"a":9007199254740993,"b":1}', '{"b":1,"a":9.007199254740993e15}'],
  ])("of %s is that of %s", async (one, other) => {
    expect(await fingerprint(one)).toBe(await fingerprint(other));
  });

  test("is refused when the option finds nothing", async () => {
    const refusal = await reservation({ body: '{"amount":1}' }, { fingerprint: (input) => input.misspelt });
    expect(refusal).toMatchObject({ status: 422, detail: expect.stringContaining("`fingerprint`") });
  });

  test("ignores a large number that the option drops", async () => {
    const options = { fingerprint: ({ a }) => a };
    expect(await fingerprint('{"a":1,"ns":1767261660000000001}', options)).toBe(
      await fingerprint('{"a":1,"ns":1767261660000000999}', options),
    );
  });

  test("keeps a large number the same when the option drops or sorts those round it", async () => {
    const options = { fingerprint: ({ ids }) => ids.toSorted() };
    expect(await fingerprint('{"ids":[1234567890123456789,2234567890123456789]}', options)).toBe(
      await fingerprint('{"attempt":2,"ids":[2234567890123456789,1234567890123456789]}', options),
    );
  });

  class Money {
    #amount;
    constructor(amount) {
      this.#amount = amount;
    }
    get amount() {
      return this.#amount;
    }
  }

  test.each([
    ["objects with private fields", (n) => ({ price: new Money(n) })],
    ["search parameters", (n) => new URLSearchParams({ n })],
    ["dates", (n) => new Date(n)],
    ["bigints", BigInt],
    ["sets", (n) => new Set([n])],
    ["maps", (n) => new Map([["n", n]])],
    ["bytes", (n) => Buffer.from([n])],
  ])("tells apart the %s that a schema makes", async (_name, make) => {
    const options = { schema: z.number().transform(make) };
    expect(await fingerprint("1", options)).not.toBe(await fingerprint("2", options));
    expect(await fingerprint("1", options)).toBe(await fingerprint("1.0", options));
  });
});

describe("keys", () => {
  test("any printable key survives quoting", () =>
    fc.assert(
      fc.asyncProperty(
        fc.string({ maxLength: 255 }).filter((key) => key.trim() !== ""),
        async (key) => {
          expect((await reservation({ key: ` "${key.replace(/["\\]/g, "\\$&")}" ` })).key.S).toBe(key);
        },
      ),
    ));

  test("any header is either a clean key or a 400", () =>
    fc.assert(
      fc.asyncProperty(
        fc.string({ unit: fc.constantFrom('"', "\\", ",", " ", "a", "\n", "\0", "é", "\ud800") }),
        async (key) => {
          const found = await reservation({ key });
          expect(found.key?.S ?? found.code).toMatch(/^([ a"\\,é]+|(missing|invalid)_idempotency_key)$/);
        },
      ),
    ));

  test("no two ways to cut one text into tenant, operation, resource and key share a record", () =>
    fc.assert(
      fc.asyncProperty(
        fc.string({ unit: fc.constantFrom('"', ",", '","', ":", "#", "\\", "a"), minLength: 6, maxLength: 6 }),
        async (text) => {
          const cuts = [
            [1, 2, 3],
            [1, 2, 4],
            [1, 3, 3],
            [2, 2, 3],
            [2, 3, 4],
            [1, 1, 5],
          ];
          const records = await Promise.all(
            cuts.map(([a, b, c]) =>
              reservation(
                {},
                {
                  tenant: () => text.slice(0, a),
                  operation: text.slice(a, b),
                  resource: () => text.slice(b, c),
                  key: () => text.slice(c),
                },
              ),
            ),
          );
          expect(new Set(records.map(({ pk }) => pk.S)).size).toBe(cuts.length);
        },
      ),
      { numRuns: 100 },
    ));
});
