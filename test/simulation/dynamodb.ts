import { DeleteCommand } from "@aws-sdk/lib-dynamodb";
import { unmarshall } from "@aws-sdk/util-dynamodb";
import { awsError, jsonReply } from "./network.ts";
import { OPERATIONS, OWN_TABLES } from "./rules.ts";

const operationOf = (call) => call.headers["x-amz-target"].split(".")[1];
const inputOf = (call) => (call.input ??= JSON.parse(call.body));

/** As the actions of a transaction. Empty for a read. */
function actionsOf(call) {
  const action = /^(Put|Update|Delete)Item$/.exec(operationOf(call))?.[1];
  return action ? [{ [action]: inputOf(call) }] : (inputOf(call).TransactItems ?? []);
}

/** DynamoDB Local, the errors that it never gives, and a note of every write that it applied. */
export function dynamoDbService(round, onWrite) {
  const appliedTokens = new Set();
  // Some servers leave the old item out of a failed condition.
  const hidesOldItems = round.random.chance(0.2);

  return {
    place: "DynamoDB",
    onAsked(call, attempt) {
      const tables = actionsOf(call).map((action) => Object.values(action)[0].TableName.replace(round.tablePrefix, ""));
      const isCommit = call.body.includes('":status":{"S":"completed"}');
      attempt.hasTriedOwnWrite ||= !isCommit && tables.some((table) => OWN_TABLES.includes(table));
    },
    async apply(call, attempt) {
      const reply = await call.send();
      if (reply.status >= 500) throw new Error(`DynamoDB Local failed: ${reply.body}`);
      const { ClientRequestToken } = inputOf(call);
      // A transaction that is sent again with its token succeeds, and does nothing.
      if (reply.status === 200 && actionsOf(call).length && !appliedTokens.has(ClientRequestToken)) {
        if (ClientRequestToken) appliedTokens.add(ClientRequestToken);
        const items = actionsOf(call).map((action) => {
          const [[kind, { TableName, Item, Key, ExpressionAttributeValues }]] = Object.entries(action);
          const item = unmarshall(Item ?? Key);
          const values = Object.values(Item ?? ExpressionAttributeValues ?? {}).map((value) => value.S);
          return { kind, table: TableName.replace(round.tablePrefix, ""), item, values };
        });
        const [hasSteps, stopsResumer] = ['":steps"', '":resumeStopped"'].map((name) => call.body.includes(name));
        const write = { ...round.stamp(), attempt, items, hasSteps, stopsResumer };
        round.history.writes.push(write);
        onWrite(write);
      }
      if (reply.status === 200 || !hidesOldItems) return reply;
      const error = JSON.parse(reply.body, (name, value) => (name === "Item" ? undefined : value));
      return jsonReply(reply.status, error);
    },

    faults(call, apply) {
      const actions = actionsOf(call);
      const serverError = () => awsError(500, "InternalServerError");
      const onAnyCall = {
        "500, not applied": serverError,
        throttling: () => awsError(400, "ThrottlingException"),
      };
      if (!actions.length) return onAnyCall;
      const onWrites = {
        ...onAnyCall,
        "500, after the work": () => apply().then(serverError),
        "transaction conflict": () => awsError(400, "TransactionConflictException"),
      };
      if (operationOf(call) !== "TransactWriteItems") return onWrites;
      function cancelled(Code) {
        const culprit = round.random.between(0, actions.length - 1);
        const CancellationReasons = actions.map((_, at) => ({ Code: at === culprit ? Code : "None" }));
        return awsError(400, "TransactionCanceledException", { CancellationReasons });
      }
      return {
        ...onWrites,
        throttling: () => cancelled("ThrottlingError"),
        "transaction conflict": () => cancelled("TransactionConflict"),
        "transaction still in progress"() {
          round.world.sleep(round.random.between(1, 500)).then(() => apply());
          return awsError(400, "TransactionInProgressException");
        },
      };
    },
  };
}

/** TTL's deletion, on the simulated clock: some expired records go soon, and the rest linger. */
export function deleteSomeExpired(round, withinMs) {
  const { world, random, local, history } = round;
  const owners = new Map();
  for (const { attempt, items } of history.writes) {
    for (const { table, item } of items)
      if (table === "idempotency" && !owners.has(item.pk)) owners.set(item.pk, attempt);
  }
  for (const [pk, attempt] of owners) {
    if (OPERATIONS[attempt.functionName]?.isLasting || !random.chance(0.4)) continue;
    round.later(random.between(0, withinMs), async () => {
      const deletion = new DeleteCommand({
        TableName: local.table,
        Key: { pk },
        ConditionExpression: "expiresAt < :now",
        ExpressionAttributeValues: { ":now": Math.floor(world.nowMs / 1000) },
      });
      try {
        await world.real(local.client.send(deletion));
      } catch (error) {
        if (error.name === "ConditionalCheckFailedException") return;
        throw error;
      }
      round.count("DynamoDB", "TTL deletion");
      round.note(attempt, "FAULT TTL deletes the record that this attempt made");
    });
  }
}
