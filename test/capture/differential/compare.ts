import { deepStrictEqual } from "node:assert";
import { DynamoDB, paginateScan } from "@aws-sdk/client-dynamodb";
import { NodeHttpHandler } from "@smithy/node-http-handler";
import { idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import { PRODUCTIONS } from "./grammar.ts";
import { programOf } from "./programs.ts";
import { TABLES } from "./requests.ts";
import { comparable } from "./values.ts";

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

/** Two sets of tables: one for each program as it is, and one for the same program under capture. */
export async function setUpComparison(local) {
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
  const send = (operation, input) => client[operation[0].toLowerCase() + operation.slice(1)](input);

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

  async function run({ stages }) {
    const answers = [];
    for (const calls of stages) answers.push(...(await Promise.all(calls.map(answerTo))));
    return answers;
  }

  async function runCaptured(program, seed) {
    const runs = [];
    const reasons = [];
    const handler = idempotent(
      async () => {
        runs.push(await run(program));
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
    return { answers: runs.at(-1), stayedCaptured: !reasons.length && runs.length === 1, reasons };
  }

  /** Every program has items of its own, so none needs to clear up. */
  async function fill(slots) {
    const puts = byTable(
      slots.filter(({ item }) => item),
      (some) => some.map(({ item }) => ({ PutRequest: { Item: item } })),
    );
    if (Object.keys(puts).length) await send("BatchWriteItem", { RequestItems: puts });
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

  const totals = { programs: 0, calls: 0, captured: 0, invalid: 0 };
  const missed = new Set(COVERAGE);

  async function compare(seed) {
    const [plain, captured] = [programOf(seed, sides.plain), programOf(seed, sides.captured)];
    await fill([...plain.slots, ...captured.slots]);
    const expected = await run(plain);
    const { answers, stayedCaptured, reasons } = await runCaptured(captured, seed);
    const items = await contentsOf([...plain.slots, ...captured.slots]);
    const expectedItems = items.splice(0, plain.slots.length);
    deepStrictEqual(comparable({ answers, items }), comparable({ answers: expected, items: expectedItems }));

    const calls = plain.stages.flat();
    totals.programs++;
    totals.calls += calls.length;
    totals.captured += Number(stayedCaptured);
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
        const again = `npm run check:capture -- --seed ${seed} --programs 1 --show`;
        throw new Error(`Program ${seed} differs under capture. Repeat it with: ${again}\n${cause.message}`, { cause });
      }),
    stop: () => network.destroy(),
  };
}
