import { randomUUID as newId } from "node:crypto";
import {
  ConditionalCheckFailedException,
  DynamoDBClient,
  GetItemCommand,
  PutItemCommand,
} from "@aws-sdk/client-dynamodb";
import {
  BatchWriteCommand,
  DeleteCommand,
  ExecuteStatementCommand,
  PutCommand,
  paginateScan,
  QueryCommand,
  TransactWriteCommand,
} from "@aws-sdk/lib-dynamodb";
import { uncaptured } from "lambda-idempotency-kit/capture";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { bodyOf, isReplay } from "../support/kit.ts";
import { ok, setUpCapture } from "./bed.ts";

const { TableName, local, db, captured, get, put, add, lock, stored, eventsFor } = await setUpCapture();

describe("kept pending", () => {
  test("a plain put commits with the response and with what is staged, in one transaction", async () => {
    const [id, staged, key] = [newId(), newId(), newId()];
    const { run, calls, reasons } = captured(async (_event, { idempotency: once }) => {
      await put({ id });
      once.put({ TableName, Item: { id: staged } });
      once.emit("order.created", {});
      return ok({ early: await stored(id) });
    });
    expect(bodyOf(await run({ key }))).toEqual({});
    expect(calls).toEqual(["PutItem", "DescribeTable", "TransactWriteItems"]);
    expect([await stored(id), await stored(staged)]).toEqual([{ id }, { id: staged }]);
    expect(await eventsFor(key)).toHaveLength(1);
    expect(isReplay(await run({ key }))).toBe(true);
    expect(reasons()).toEqual([]);
  });

  test("default clients, set up by the environment alone, are captured", async () => {
    for (const [name, value] of Object.entries(local.env)) vi.stubEnv(name, value);
    onTestFinished(() => vi.unstubAllEnvs());
    const [id, client] = [newId(), new DynamoDBClient({})];
    const handler = async () => {
      await client.send(new PutItemCommand({ TableName, Item: { id: { S: id } } }));
      await lock(`${id}+`);
      return ok({ early: await stored(id) });
    };
    const { run, reasons } = captured(handler, { client: undefined });
    expect(bodyOf(await run())).toEqual({});
    expect({ item: await stored(id), reasons: reasons() }).toEqual({ item: { id }, reasons: [] });
  });

  test("an update gets its new values before it is stored", async () => {
    const id = newId();
    await put({ id, n: 5 });
    const { run } = captured(async () => {
      const { Attributes } = await add(id, 2, { ReturnValues: "ALL_NEW" });
      return ok({ Attributes, early: await stored(id) });
    });
    expect(bodyOf(await run())).toEqual({ Attributes: { id, n: 7 }, early: { id, n: 5 } });
    expect(await stored(id)).toEqual({ id, n: 7 });
  });

  test("a failed condition is the SDK's own exception, and the handler may then write that item", async () => {
    const id = newId();
    await put({ id, n: 1 });
    let error = null;
    const { run, reasons } = captured(async () => {
      error = await lock(id).catch((thrown) => thrown);
      await add(id, 1);
      return ok();
    });
    await run();
    expect(error).toBeInstanceOf(ConditionalCheckFailedException);
    expect(error).toMatchObject({ message: "The conditional request failed", $metadata: { httpStatusCode: 400 } });
    expect(await stored(id)).toEqual({ id, n: 2 });
    expect(reasons()).toEqual([]);
  });

  test("a cancelled transaction has DynamoDB's reasons, and keeps none of its writes", async () => {
    const [fresh, taken] = [newId(), newId()];
    await put({ id: taken, n: 1 });
    const transact = () =>
      db
        .send(
          new TransactWriteCommand({
            TransactItems: [fresh, taken].map((id) => ({
              Put: {
                TableName,
                Item: { id },
                ConditionExpression: "attribute_not_exists(id)",
                ReturnValuesOnConditionCheckFailure: "ALL_OLD",
              },
            })),
          }),
        )
        .catch(({ name, message, CancellationReasons }) => ok({ name, message, CancellationReasons }));
    const { run, reasons } = captured(transact);
    expect(bodyOf(await run())).toEqual(bodyOf(await transact()));
    expect(await stored(fresh)).toBeUndefined();
    expect(reasons()).toEqual([]);
  });

  test("a batch, a transaction and parallel puts become one transaction", async () => {
    const ids = Array.from({ length: 5 }, () => newId());
    await put({ id: ids[4] });
    const { run, calls, reasons } = captured(async () => {
      const batch = [{ PutRequest: { Item: { id: ids[0] } } }, { DeleteRequest: { Key: { id: ids[4] } } }];
      const [{ UnprocessedItems }] = await Promise.all([
        db.send(new BatchWriteCommand({ RequestItems: { [TableName]: batch } })),
        db.send(new TransactWriteCommand({ TransactItems: [{ Put: { TableName, Item: { id: ids[1] } } }] })),
        put({ id: ids[2] }),
        lock(ids[3]),
      ]);
      return ok({ UnprocessedItems });
    });
    expect(bodyOf(await run())).toEqual({ UnprocessedItems: {} });
    expect(await Promise.all(ids.map(stored))).toEqual([...ids.slice(0, 4).map((id) => ({ id })), undefined]);
    expect(calls).toEqual(["PutItem", "DescribeTable", "GetItem", "TransactWriteItems"]);
    expect(reasons()).toEqual([]);
  });

  test("a get of its own write is answered, with binary values, on a client that caches its middleware", async () => {
    const client = new DynamoDBClient({ ...local.clientConfig, cacheMiddleware: true });
    const Key = { id: { S: newId() } };
    const Item = { ...Key, bytes: { L: [{ B: Uint8Array.of(0, 255) }] } };
    const read = async () => (await client.send(new GetItemCommand({ TableName, Key }))).Item;
    await read();
    let found = null;
    const { run, reasons } = captured(async () => {
      await client.send(new PutItemCommand({ TableName, Item }));
      found = { own: await read(), others: await uncaptured(read) };
      return ok();
    });
    await run();
    expect(found).toEqual({ own: Item, others: undefined });
    expect(await read()).toEqual(Item);
    expect(reasons()).toEqual([]);
  });

  test("reads before the first write pass, pages included", async () => {
    await Promise.all([put({ id: newId() }), put({ id: newId() })]);
    const { run, reasons } = captured(async () => {
      let pages = 0;
      for await (const _page of paginateScan({ client: db, pageSize: 1 }, { TableName })) if (++pages === 2) break;
      await put({ id: newId() });
      return ok({ pages });
    });
    expect(bodyOf(await run())).toEqual({ pages: 2 });
    expect(reasons()).toEqual([]);
  });

  test("the commit waits for writes that nobody awaits, by promise or by callback", async () => {
    const ids = [newId(), newId(), newId()];
    const { run, calls } = captured(() => {
      put({ id: ids[0] }).then(() => lock(ids[1]));
      db.send(new PutCommand({ TableName, Item: { id: ids[2] } }), () => {});
      return ok();
    });
    await run();
    expect(await Promise.all(ids.map(stored))).toEqual(ids.map((id) => ({ id })));
    expect(calls.filter((call) => call === "TransactWriteItems")).toHaveLength(1);
  });

  test("an aborted write fails as it would, and is not kept", async () => {
    const id = newId();
    const { run, reasons } = captured(() =>
      db
        .send(new PutCommand({ TableName, Item: { id } }), { abortSignal: AbortSignal.abort() })
        .catch(({ name }) => ok({ name })),
    );
    expect(bodyOf(await run())).toEqual({ name: "AbortError" });
    expect(await stored(id)).toBeUndefined();
    expect(reasons()).toEqual([]);
  });

  test("a client's own middleware runs once, and its changes and its own writes are captured", async () => {
    const [id, audit] = [newId(), newId()];
    const client = new DynamoDBClient(local.clientConfig);
    client.middlewareStack.add((next) => async (args) => {
      await add(audit, 1);
      return next({ ...args, input: { ...args.input, Item: { ...args.input.Item, stamp: { S: "yes" } } } });
    });
    const { run, reasons } = captured(async () => {
      await client.send(new PutItemCommand({ TableName, Item: { id: { S: id } } }));
      return ok({ early: await stored(audit) });
    });
    expect(bodyOf(await run())).toEqual({});
    expect(await stored(id)).toEqual({ id, stamp: "yes" });
    expect(await stored(audit)).toEqual({ id: audit, n: 1 });
    expect(reasons()).toEqual([]);
  });
});

describe("steps aside, committing its earlier write first", () => {
  const otherClient = (config) => (id) =>
    new DynamoDBClient({ ...local.clientConfig, ...config }).send(
      new PutItemCommand({ TableName, Item: { id: { S: `${id}+` } } }),
    );
  const query = (id) =>
    db.send(
      new QueryCommand({ TableName, KeyConditionExpression: "id = :id", ExpressionAttributeValues: { ":id": id } }),
    );
  const transact = (ids, more) =>
    db.send(
      new TransactWriteCommand({ TransactItems: ids.map((id) => ({ Put: { TableName, Item: { id } } })), ...more }),
    );

  test.each([
    ["a query", query, /^Query on \S+ reads while writes are pending.*uncaptured/],
    ["a second get", (id) => get(id).then(() => get(id)), /^GetItem on /],
    ["its own token", (id) => transact([`${id}+`], { ClientRequestToken: id }), /ClientRequestToken/],
    [
      "PartiQL",
      (id) => db.send(new ExecuteStatementCommand({ Statement: `SELECT * FROM "${TableName}" WHERE id = '${id}'` })),
      /PartiQL/,
    ],
    ["legacy parameters", (id) => put({ id: `${id}+` }, { Expected: { id: { Exists: false } } }), /^PutItem on /],
    ["consumed capacity", (id) => put({ id: `${id}+` }, { ReturnConsumedCapacity: "TOTAL" }), /^PutItem on /],
    ["a 100th write", (id) => transact(Array.from({ length: 99 }, (_, at) => id + at)), /more than one transaction/],
    ["other credentials", otherClient({ credentials: { accessKeyId: "role", secretAccessKey: "x" } }), /credentials/],
    ["another region", otherClient({ region: "eu-west-1" }), /another region/],
    ["another endpoint", otherClient({ endpoint: `${local.endpoint}/other` }), /endpoint/],
  ])("for %s", async (_name, call, reason) => {
    const id = newId();
    const { run, reasons } = captured(async () => {
      await put({ id });
      // Whether the emulator has the table in another account or region is beside the point.
      await call(id).catch((error) => expect(error.name).toBe("ResourceNotFoundException"));
      return ok({ early: await stored(id) });
    });
    expect(bodyOf(await run())).toMatchObject({ early: { id } });
    expect(reasons()).toEqual([expect.stringMatching(reason)]);
  });

  test("for one table under its name and its ARN", async () => {
    const id = newId();
    const arn = `arn:aws:dynamodb:ddblocal:000000000000:table/${TableName}`;
    const { run, reasons } = captured(async () => {
      await put({ id });
      await db.send(new DeleteCommand({ TableName: arn, Key: { id } })).catch(() => {});
      return ok();
    });
    await run();
    expect(reasons()).toEqual([expect.stringMatching(/^DeleteItem on \w+-orders .*another name/)]);
  });

  test("for a request that the kit cannot read, whose error is then DynamoDB's", async () => {
    const client = new DynamoDBClient({ ...local.clientConfig, maxAttempts: 1 });
    const garble = (next) => (args) => next({ ...args, request: Object.assign(args.request, { body: "{" }) });
    client.middlewareStack.add(garble, { step: "build", priority: "high" });
    const write = () => client.send(new PutItemCommand({ TableName, Item: {} })).catch(({ name }) => ok({ name }));
    const { run, reasons } = captured(write);
    expect(bodyOf(await run())).toEqual(bodyOf(await write()));
    expect(reasons()).toEqual([expect.stringMatching(/could not be read/)]);
  });

  test("when captured and staged writes together pass the limit", async () => {
    const id = newId();
    const { run, reasons } = captured(async (_event, { idempotency: once }) => {
      await put({ id });
      for (let at = 0; at < 99; at++) once.put({ TableName, Item: { id: id + at } });
      return ok();
    });
    expect(await run()).toMatchObject({ statusCode: 200 });
    expect([await stored(id), await stored(`${id}98`)]).toEqual([{ id }, { id: `${id}98` }]);
    expect(reasons()).toEqual([expect.stringMatching(/more than one transaction/)]);
  });
});
