import { deepStrictEqual } from "node:assert";
import { isDeepStrictEqual } from "node:util";
import { DynamoDB, paginateScan } from "@aws-sdk/client-dynamodb";
import { NodeHttpHandler } from "@smithy/node-http-handler";
import { idempotent } from "lambda-idempotency-kit";
import { awsSdk, uncaptured } from "lambda-idempotency-kit/capture";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import { PRODUCTIONS } from "./grammar.ts";
import { programOf } from "./programs.ts";
import { TABLES } from "./requests.ts";
import { comparable, times } from "./values.ts";

const WRITES = ["PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems", "BatchWriteItem"];

/** What must each have occurred in a program that stayed captured. */
const COVERAGE = [
  ...PRODUCTIONS,
  ...WRITES,
  ...["GetItem", "Query", "ConditionalCheckFailedException", "TransactionCanceledException"],
  ...["NONE", "ALL_OLD", "ALL_NEW", "UPDATED_OLD", "UPDATED_NEW"],
  ...["Put", "Update", "Delete", "ConditionCheck"].map((action) => `${action} in a transaction`),
];

function byTable(slots, request) {
  const names = [...new Set(slots.map(({ TableName }) => TableName))];
  return Object.fromEntries(names.map((name) => [name, request(slots.filter(({ TableName }) => TableName === name))]));
}

const methodOf = (operation) => operation[0].toLowerCase() + operation.slice(1);

/** The rival's write at each place among the calls. Two calls of one stage may come in either order. */
function ordersOf({ stages, rival }) {
  const sequences = [stages.flat()];
  if (stages.some((calls) => calls.length > 1)) sequences.push(stages.flatMap((calls) => calls.toReversed()));
  return sequences.flatMap((calls) => times(calls.length + 1, (at) => calls.toSpliced(at, 0, rival)));
}

/** Two sets of tables: one for each program as it is, and one for the same program under capture. */
export async function setUpComparison(local, repeats = undefined) {
  const sides = { plain: {}, captured: {} };
  for (const [side, tables] of Object.entries(sides))
    for (const [name, definition] of Object.entries(TABLES))
      tables[name] = await local.createTable({ ...definition, TableName: `${side}-${name}` });

  // The handler's client counts its own writes that reach the network, so "stayed captured" is not the kit's word alone.
  let writesSent = 0;
  const network = new NodeHttpHandler();
  const requestHandler = {
    handle(request, options) {
      writesSent += Number(WRITES.includes(request.headers["x-amz-target"].split(".")[1]));
      return network.handle(request, options);
    },
  };
  const client = new DynamoDB({ ...local.clientConfig, requestHandler });
  const send = (operation, input) => client[methodOf(operation)](input);

  const answerTo = ({ operation, input }) =>
    send(operation, input).then(
      ({ $metadata, ...reply }) => ({ status: $metadata.httpStatusCode, reply }),
      (error) => {
        const { name, message, Item, CancellationReasons, $fault, $metadata, constructor: made } = error;
        return {
          status: $metadata?.httpStatusCode,
          name,
          class: made.name,
          message,
          Item,
          CancellationReasons,
          $fault,
        };
      },
    );

  const rivalClient = new DynamoDB(local.clientConfig);
  const interfere = ({ operation, input }) => uncaptured(() => rivalClient[methodOf(operation)](input));

  async function run(stages, rival) {
    const answers = [];
    for (const [at, calls] of stages.entries()) {
      answers.push(...(await Promise.all(calls.map(answerTo))));
      if (rival?.afterStage === at) await interfere(rival);
    }
    return answers;
  }

  /** Makes the calls and the rival's write one by one, from the program's first state. Answers keep the program's order. */
  async function runInOrder({ slots, stages, rival }, order) {
    await reset(slots);
    const answers = new Map();
    for (const call of order) answers.set(call, await (call === rival ? interfere(rival) : answerTo(call)));
    return { answers: stages.flat().map((call) => answers.get(call)), items: await contentsOf(slots) };
  }

  /** Capture moves a run's writes to its commit, so the rival may seem to have come earlier or later than it did. */
  async function someOrderGiving(found, program) {
    for (const order of ordersOf(program)) {
      const outcome = await runInOrder(program, order);
      if (isDeepStrictEqual(comparable(outcome), comparable(found))) return outcome;
    }
    return undefined;
  }

  async function runCaptured(program, seed) {
    const runs = [];
    const reasons = [];
    const { rival } = program;
    const handler = idempotent(
      async () => {
        runs.push(await run(program.stages, runs.length ? undefined : rival));
        return { statusCode: 200, body: "{}" };
      },
      {
        capture: awsSdk(),
        client: local.client,
        table: local.table,
        observe: ({ type, reason }) => type === "unprotected" && reasons.push(reason),
      },
    );
    writesSent = 0;
    const event = httpApiEvent({ path: "/programs", key: `program-${seed}`, body: {} });
    const { statusCode } = await handler(event, lambdaContext());
    deepStrictEqual(
      { statusCode, wroteUnannounced: writesSent > 0 && !reasons.length },
      { statusCode: 200, wroteUnannounced: false },
    );
    return { answers: runs.at(-1), stayedCaptured: !reasons.length, reasons, ranAgain: runs.length > 1 };
  }

  /** Every program has items of its own, so none needs to clear up. */
  async function fill(slots) {
    const puts = byTable(
      slots.filter(({ item }) => item),
      (some) => some.map(({ item }) => ({ PutRequest: { Item: item } })),
    );
    if (Object.keys(puts).length) await send("BatchWriteItem", { RequestItems: puts });
  }

  async function reset(slots) {
    const requestFor = ({ item, Key }) => (item ? { PutRequest: { Item: item } } : { DeleteRequest: { Key } });
    await send("BatchWriteItem", { RequestItems: byTable(slots, (some) => some.map(requestFor)) });
  }

  async function contentsOf(slots) {
    const gets = byTable(slots, (some) => ({ Keys: some.map(({ Key }) => Key), ConsistentRead: true }));
    const { Responses } = await send("BatchGetItem", { RequestItems: gets });
    const idOf = ({ sk, id }) => `${sk?.N ?? id.B}`;
    return slots.map(({ TableName, Key }) => Responses[TableName].find((item) => idOf(item) === idOf(Key)));
  }

  /** Finds a write to an item that no program named. */
  async function compareCounts() {
    const countOf = async (TableName) => {
      let count = 0;
      for await (const page of paginateScan({ client }, { TableName, Select: "COUNT" })) count += page.Count;
      return count;
    };
    const [plain, captured] = Object.values(sides).map((tables) => Promise.all(Object.values(tables).map(countOf)));
    deepStrictEqual({ items: await captured }, { items: await plain });
  }

  const totals = { programs: 0, calls: 0, captured: 0, invalid: 0, repeating: 0, raced: 0, ranAgain: 0 };
  const missed = new Set(COVERAGE);

  async function compare(seed) {
    const [plain, captured] = [programOf(seed, sides.plain, repeats), programOf(seed, sides.captured, repeats)];
    await fill([...plain.slots, ...captured.slots]);
    const expected = await run(plain.stages, plain.rival);
    const { answers, stayedCaptured, reasons, ranAgain } = await runCaptured(captured, seed);
    const items = await contentsOf([...plain.slots, ...captured.slots]);
    const asRun = { answers: expected, items: items.splice(0, plain.slots.length) };
    const found = { answers, items };
    const mayBeReordered = plain.rival && !isDeepStrictEqual(comparable(found), comparable(asRun));
    const reordered = mayBeReordered ? await someOrderGiving(found, plain) : undefined;
    deepStrictEqual(comparable(found), comparable(reordered ?? asRun));

    const calls = plain.stages.flat();
    totals.programs++;
    totals.calls += calls.length;
    totals.captured += Number(stayedCaptured);
    totals.repeating += Number(plain.repeatsItem);
    totals.raced += Number(plain.rival !== undefined);
    totals.ranAgain += Number(ranAgain);
    totals.invalid += Number(expected.some(({ name }) => name === "ValidationException"));
    for (const [at, { operation, input, productions = [] }] of (stayedCaptured ? calls : []).entries())
      for (const seen of [operation, input.ReturnValues, answers[at].name, ...productions]) missed.delete(seen);
    return reasons;
  }

  return {
    totals,
    missed,
    compareCounts,
    /** Throws if the seed's program behaves differently under capture. Gives the kit's reasons for stepping aside. */
    compare: (seed) =>
      compare(seed).catch((cause) => {
        const again = `npm run check:capture -- --seed ${seed} --programs 1 --show${repeats ? ` --repeats ${repeats}` : ""}`;
        throw new Error(`Program ${seed} differs under capture. Repeat it with: ${again}\n${cause.message}`, { cause });
      }),
    stop() {
      network.destroy();
      rivalClient.destroy();
    },
  };
}
