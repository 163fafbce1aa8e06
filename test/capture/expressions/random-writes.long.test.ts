import { afterAll, expect, test } from "vitest";
import { evaluateWrite } from "../../../lib/capture/expressions/index.ts";
import { Random } from "../../simulation/random.ts";
import { PRODUCTIONS } from "../differential/grammar.ts";
import { randomGet, randomWrite, slotsOf } from "../differential/requests.ts";
import { comparable, placesIn, times, toWire, typeOf, Values } from "../differential/values.ts";
import { readBack, setUpWire } from "./wire.ts";

const { call, read, store, stop, tables, schemas } = await setUpWire();
afterAll(stop);

const FIRST = Number(process.env.SEED ?? 1);
const SEEDS = times(Number(process.env.WRITES ?? 200), (at) => FIRST + at);

function caseOf(seed) {
  const random = new Random(`write ${seed}`);
  const slot = random.pick(slotsOf(random, seed, tables));
  const action = random.pick(["Put", "Delete", "Update", "Update", "Update", "Update"]);
  const write = randomWrite(random, action, slot);
  const get = randomGet(random, slot);
  const input = toWire(write.input);
  return {
    random,
    action,
    input,
    slot: toWire(slot),
    get: toWire({ ...get.input, Key: slot.Key, ReturnValues: undefined }),
    productions: [...write.productions, ...get.productions],
    outcome: evaluateWrite(action, input, toWire(slot.item), schemas[slot.TableName]),
    story: `${JSON.stringify({ action, input, item: toWire(slot.item), get: toWire(get.input) })}
Repeat with: SEED=${seed} WRITES=1 npx vitest run random-writes\n`,
  };
}

test("an answer that is not unsure is DynamoDB's: the reply, the item, and the item read back", async () => {
  const seen = new Set();
  const counts = { valid: 0, answered: 0, rejected: 0, failed: 0 };
  for (const seed of SEEDS) {
    const { action, input, slot, get, outcome, productions, story } = caseOf(seed);
    await store(slot, slot.item);
    const reply = await call(`${action}Item`, input);
    counts[!reply.error || reply.error === "ConditionalCheckFailedException" ? "valid" : "rejected"]++;
    if (outcome.kind === "unsure") continue;
    counts.answered++;
    for (const production of productions) seen.add(production);
    if (outcome.kind === "condition-failed") {
      counts.failed++;
      const expected = { error: "ConditionalCheckFailedException", Item: outcome.item };
      expect(comparable(expected), story).toEqual(comparable(reply));
      continue;
    }
    expect(comparable({ Attributes: outcome.attributes }), story).toEqual(comparable(reply));
    expect(comparable(outcome.item), story).toEqual(comparable(await read(slot)));
    const back = readBack(outcome, slot.item, get, schemas[slot.TableName]);
    if (back.commit) expect(comparable({ Item: back.item }), story).toEqual(comparable(await call("GetItem", get)));
  }
  if (SEEDS.length < 200) return;
  expect(PRODUCTIONS.filter((production) => !seen.has(production))).toEqual([]);
  expect(counts.answered / counts.valid).toBeGreaterThan(0.8);
  expect(Math.min(counts.rejected, counts.failed)).toBeGreaterThan(SEEDS.length / 20);
}, 600_000);

/** Another writer changes or removes one thing, or the whole item, or creates it. */
function disturbed(random, { item, Key }) {
  const make = new Values(random);
  if (!item) return toWire({ ...make.item(1, 3), new1: make.of("N"), ...Key });
  const copy = toWire(item);
  const places = placesIn({ M: copy }).filter(({ path }) => !Object.hasOwn(Key, path[0]));
  if (random.chance(0.1)) return undefined;
  const { path, value } = random.pick(places);
  if (path.length === 1 && random.chance(0.2)) delete copy[path[0]];
  else Object.assign(value, toWire(make.of(typeOf(value))));
  return copy;
}

test("whatever another writer does meanwhile, a commit goes through only if all that was told is still true", async () => {
  const counts = { committed: 0, refused: 0 };
  for (const seed of SEEDS) {
    const { random, action, input, slot, get, outcome, story } = caseOf(seed);
    if (outcome.kind !== "applied") continue;
    const back = random.chance(0.5) ? readBack(outcome, slot.item, get, schemas[slot.TableName]) : {};
    const commit = () => call("TransactWriteItems", { TransactItems: [back.commit ?? outcome.commit] });
    await store(slot, slot.item);
    expect(await commit(), story).toEqual({});
    expect(comparable(await read(slot)), story).toEqual(comparable(outcome.item));

    const meanwhile = disturbed(random, slot);
    await store(slot, meanwhile);
    const { error } = await commit();
    counts[error ? "refused" : "committed"]++;
    if (error) continue;
    await store(slot, meanwhile);
    const raced = `${story}Meanwhile: ${JSON.stringify(meanwhile)}\n`;
    expect(comparable({ Attributes: outcome.attributes }), raced).toEqual(
      comparable(await call(`${action}Item`, input)),
    );
    if (back.commit) expect(comparable({ Item: back.item }), raced).toEqual(comparable(await call("GetItem", get)));
  }
  if (SEEDS.length >= 200) expect(Math.min(counts.committed, counts.refused)).toBeGreaterThan(SEEDS.length / 10);
}, 600_000);
