import crypto, { hash } from "node:crypto";
import { DeleteTableCommand } from "@aws-sdk/client-dynamodb";
import { paginateScan } from "@aws-sdk/lib-dynamodb";
import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { SANDBOX_API_KEY, SANDBOX_WEBHOOK_SECRET } from "../../infra/local/sandbox/sandbox.ts";
import { tablesByVariable } from "../../infra/shop/index.ts";
import { Patches } from "../../lib/testing/crash/patch.ts";
import { findViolations, unfinishedKeys } from "./checker.ts";
import { bookingStory, orderStory, paymentStory, transferStory } from "./clients.ts";
import { deleteSomeExpired, dynamoDbService } from "./dynamodb.ts";
import { busService, outboxStream } from "./events.ts";
import { LONGEST_DELAY_MS } from "./network.ts";
import { bankService, secretsService, stripeService } from "./providers.ts";
import { Random } from "./random.ts";
import { Round, STORM_MS, STORMS_AT_MS } from "./round.ts";

const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;

// Nothing listens at these: their calls are answered inside the process.
const ORIGINS = {
  STRIPE_API_URL: "http://127.0.0.1:50001",
  BANK_URL: "http://127.0.0.1:50002",
  AWS_ENDPOINT_URL_SECRETS_MANAGER: "http://127.0.0.1:50003",
  AWS_ENDPOINT_URL_EVENTBRIDGE: "http://127.0.0.1:50004",
};

/** Plays one seed on tables of its own, and checks it. `size` is the number of stories of each kind. */
export async function simulate({ endpoint, newContainer, seed, size }) {
  const local = await startDynamoDbLocal({ endpoint, tables: tablesByVariable });
  const keyedById = (TableName) =>
    local.createTable({
      TableName,
      KeySchema: [{ AttributeName: "id", KeyType: "HASH" }],
      AttributeDefinitions: [{ AttributeName: "id", AttributeType: "S" }],
    });
  const tables = {
    IDEMPOTENCY_TABLE: local.table,
    OUTBOX_TABLE: local.outboxTable,
    ...Object.fromEntries(Object.keys(tablesByVariable).map((variable) => [variable, local.env[variable]])),
    TRANSFERS_TABLE: await keyedById("Transfers"),
    SEATS_TABLE: await keyedById("Seats"),
  };
  Object.assign(process.env, local.env, tables, ORIGINS, {
    STRIPE_API_KEY_SECRET: "api",
    STRIPE_WEBHOOK_SECRET: "hook",
  });

  const patches = new Patches();
  try {
    const productLuck = new Random(`${seed} product`);
    patches.replace(crypto, "randomUUID", () => productLuck.uuid);
    const round = new Round(seed, local, newContainer);
    // How often anything else backs off, the client that plays TTL for example, depends on the real clock.
    patches.replace(Math, "random", (real) => () => (round.world.isInInvocation ? productLuck.fraction() : real()));
    await round.world.run(() => Promise.race([play(round, size), round.aborted]));

    const contents = {};
    for (const TableName of Object.values(tables)) {
      const items = [];
      for await (const page of paginateScan({ client: local.client }, { TableName })) items.push(...page.Items);
      contents[TableName.replace(round.tablePrefix, "")] = items;
    }
    return report(round, contents);
  } finally {
    patches.restore();
    for (const TableName of Object.values(tables)) await local.client.send(new DeleteTableCommand({ TableName }));
    await local.stop();
  }
}

async function play(round, size) {
  const { random, history } = round;
  round.services
    .set(new URL(round.local.endpoint).origin, dynamoDbService(round, outboxStream(round)))
    .set(ORIGINS.STRIPE_API_URL, stripeService(round))
    .set(ORIGINS.BANK_URL, bankService(round))
    .set(ORIGINS.AWS_ENDPOINT_URL_EVENTBRIDGE, busService(round))
    .set(
      ORIGINS.AWS_ENDPOINT_URL_SECRETS_MANAGER,
      secretsService({ api: SANDBOX_API_KEY, hook: SANDBOX_WEBHOOK_SECRET }),
    );
  for (const story of [orderStory, bookingStory, transferStory, paymentStory]) {
    for (let at = 0; at < size; at++) round.later(random.between(0, 30_000), () => story(round, `key-${at}`));
  }

  // These two begin with a query for each shard of an index, and would never get past them at the usual fault rate.
  const scheduled = (functionName) => round.invoke(functionName, { functionName, event: () => ({}), exposure: 0.03 });
  const inStorm = () => random.pick(STORMS_AT_MS.slice(0, 2)) + random.between(0, STORM_MS);
  round.later(inStorm(), () => scheduled("ReconcilePayments"));
  round.later(inStorm(), () => scheduled("Sweeper"));
  for (const atMs of STORMS_AT_MS) {
    // Stripe replays a 500 for a day, so some payments end only when the reconciler gives them up.
    const isClientWaiting = () => round.elapsedMs - history.attempts.at(-1).began.atMs < 10 * MINUTE_MS;
    round.later(atMs + STORM_MS + 20 * MINUTE_MS, () => isClientWaiting() && scheduled("ReconcilePayments"));
  }
  for (const atMs of STORMS_AT_MS.slice(1)) round.later(atMs, () => deleteSomeExpired(round, STORM_MS / 2));
  await round.settle();

  await round.sleepUntil(STORMS_AT_MS.at(-1) + HOUR_MS);
  await scheduled("ReconcilePayments");
  // An attempt that woke after its client had an answer may have begun a new life of its key, and then died.
  for (const { attempt } of unfinishedKeys(history)) await attempt.retry();
  const isAllDelivered = () =>
    new Set(history.delivered.map(({ id }) => id)).size >=
    history.writes.flatMap(({ items }) => items.filter(({ table, kind }) => table === "outbox" && kind === "Put"))
      .length;
  await round.settle();
  for (let sweeps = 0; sweeps < 3 && !isAllDelivered(); sweeps++) {
    await round.world.sleep(HOUR_MS);
    await scheduled("Sweeper");
    await round.settle();
  }
  await round.world.sleep(LONGEST_DELAY_MS);
}

function report({ history, timeline, faults }, tables) {
  const lineOf = ({ atMs, attempt, text }) =>
    `${(atMs / 1000).toFixed(3).padStart(12)} s  ${attempt ? `#${attempt.id} ${attempt.label}: ` : ""}${text}`;
  const violations = findViolations(history, tables).map(({ promise, message, attempts = [] }) => {
    const isRelevant = ({ attempt }) =>
      attempts.some((one) => one === attempt || (one.request && one.request.scope === attempt?.request?.scope));
    return { promise, message, timeline: timeline.filter(isRelevant).map(lineOf) };
  });
  const lines = timeline.map(lineOf);
  return {
    violations,
    faults,
    invocations: history.attempts.length,
    keys: new Set(history.attempts.flatMap(({ request }) => request?.scope ?? [])).size,
    /** A round in which no payment gets through would hold too, and prove nothing about payments. */
    charges: history.stripeLedger.filter(({ type }) => type === "charge").length,
    timeline: lines,
    /** Equal for equal runs. */
    digest: hash("sha256", JSON.stringify([lines, history.attempts.map(({ response }) => response), tables])),
  };
}

export function describeFailure({ seed, size }, { violations }) {
  const [{ promise, message, timeline }] = violations;
  return [
    ...timeline,
    "",
    `Seed ${seed} breaks "${promise}": ${message}`,
    ...(violations.length > 1 ? [`It has ${violations.length - 1} more violations.`] : []),
    `Run it again: npm run simulate -- --seed ${seed} --size ${size} --rounds 1 --timeline`,
  ].join("\n");
}
