import {
  type CancellationReason,
  type DynamoDBClient,
  GetItemCommand,
  type Put,
  PutItemCommand,
  type TransactWriteItem,
  TransactWriteItemsCommand,
  type Update,
  UpdateItemCommand,
} from "@aws-sdk/client-dynamodb";
import { convertToAttr, marshall } from "@aws-sdk/util-dynamodb";
import { IdempotencyError } from "../base/errors.ts";
import { usableMs } from "../base/time.ts";
import type { Item } from "../format/item.ts";
import { type Effects, type KeyRecord, openShardOf, READABLE_FORMATS, RECORD_FORMAT } from "../format/record.ts";
import { newFence } from "../format/tokens.ts";
import type { Changes } from "../format/transitions.ts";
import { exempt } from "../watch/context.ts";
import { callBlocking, prepareBlockingCalls } from "./blocking-call.ts";
import type { Layout, SharedTable } from "./layout.ts";
import { decodeRecord, layoutOf, WITHOUT_UNDEFINED } from "./layout.ts";
import type { CallLimit, Stake } from "./retry.ts";
import { type DynamoDbError, type FailureKind, failureKind, type SendFailure, sendWithRetries } from "./retry.ts";

/** DynamoDB gave no usable answer. Only after `"unknown"` may a write have been applied. */
export type Unavailable = { kind: "unavailable"; why: FailureKind; error: DynamoDbError };

export type NotWritten =
  /** The record is not as the writer last saw it. */
  | { kind: "blocked"; record: KeyRecord | undefined }
  /** The accompanying actions whose conditions failed, each with the item that it found, if it asked for that. */
  | { kind: "condition-failed"; failed: { position: number; item: Item | undefined }[] }
  | Unavailable;

export type Written = { kind: "written"; record: KeyRecord } | NotWritten;

interface Caller {
  /** Every call ends within this time. Default: there is no deadline. */
  remainingMs?(): number;
  /** Told why DynamoDB will never accept a request, before that is thrown. */
  onRejected?(message: string, error: unknown): void;
  /** Told of the accompanying actions whose items were in another transaction, each time that a write is sent. */
  onConflict?(actions: TransactWriteItem[]): void;
}

const LATE_WRITE_MS = 3000;
const BLOCKING_WRITE_MS = 5000;

/** An expired record of any other format is never overwritten. */
const FORMATS: Item = Object.fromEntries(READABLE_FORMATS.map((format) => [`:format${format}`, { N: `${format}` }]));

/** Every expression on the idempotency table. */
export class KeyTable {
  readonly #client: DynamoDBClient;
  readonly #table: string | SharedTable | undefined;
  readonly #caller: Caller;
  readonly layout: Layout;

  constructor(client: DynamoDBClient, table: string | SharedTable | undefined, caller: Caller = {}) {
    this.#client = client;
    this.#table = table;
    prepareBlockingCalls(client);
    this.#caller = caller;
    this.layout = layoutOf(table);
  }

  /** The same table, for a write that is made after its invocation has ended. */
  afterDeadline(): KeyTable {
    const endsAtMs = Date.now() + LATE_WRITE_MS;
    return new KeyTable(this.#client, this.#table, { ...this.#caller, remainingMs: () => endsAtMs - Date.now() });
  }

  /** Writes a record where there is none, or only an expired one. */
  create(record: KeyRecord, actions: TransactWriteItem[] = []): Promise<Written> {
    const { name, keyNames, attribute, encode } = this.layout;
    const openShard = openShardOf(record);
    const Put: Put = {
      TableName: name,
      Item: encode(openShard ? { ...record, openShard } : record),
      ConditionExpression: `attribute_not_exists(#pk) OR (#expiresAt <= :now AND #format IN (${Object.keys(FORMATS)}))`,
      ExpressionAttributeNames: {
        "#pk": keyNames[0],
        "#expiresAt": attribute("expiresAt"),
        "#format": attribute("format"),
      },
      ExpressionAttributeValues: {
        ":now": { N: `${Math.floor(Date.now() / 1000)}` },
        ...FORMATS,
      },
      ReturnValuesOnConditionCheckFailure: "ALL_OLD",
    };
    return this.#write(record, { Put }, actions, record.status === "processing" ? "reservation" : "finished work");
  }

  /**
   * Changes a record only if nobody has written it since it was `seen`, and sets a new fence.
   * It also raises the record's format, since an earlier release could misread what is written here.
   */
  change(seen: KeyRecord, given: Changes, actions: TransactWriteItem[] = []): Promise<Written> {
    const { layout } = this;
    const fence = newFence();
    const changes = seen.format === RECORD_FORMAT ? given : { ...given, format: RECORD_FORMAT };
    const next = Object.assign({}, seen, changes, { fence });
    const names: Record<string, string> = { "#fence": layout.attribute("fence") };
    const values: Item = { ":seen": { S: seen.fence }, ":fence": { S: fence } };
    let set = "SET #fence = :fence";
    let remove = "";
    for (const [name, value] of Object.entries(Object.assign({}, changes, { openShard: openShardOf(next) }))) {
      if (name === "fence") continue;
      names[`#${name}`] = layout.attribute(name);
      if (value === undefined) remove += `${remove ? "," : " REMOVE"} #${name}`;
      else {
        set += `, #${name} = :${name}`;
        values[`:${name}`] = convertToAttr(value, WITHOUT_UNDEFINED);
      }
    }
    const Update: Update = {
      TableName: layout.name,
      Key: layout.key(seen.pk),
      UpdateExpression: set + remove,
      ConditionExpression: "#fence = :seen",
      ExpressionAttributeNames: names,
      ExpressionAttributeValues: values,
      ReturnValuesOnConditionCheckFailure: "ALL_OLD",
    };
    return this.#write(next, { Update }, actions, "finished work");
  }

  /**
   * Marks a record while the thread waits, and says whether it did. Other writes of the attempt may be in flight, so
   * this one leaves the fence alone. The condition on the lease keeps it from slipping in under a takeover.
   */
  markBlocking(record: KeyRecord, effects: Effects): boolean {
    const { name, key, attribute } = this.layout;
    const members = [
      "afterCrash",
      "effects",
      "openShard",
      "expiresAt",
      "generation",
      "attempt",
      "status",
      "leaseEndsAtMs",
    ];
    const timeoutMs = Math.min(BLOCKING_WRITE_MS, usableMs(this.#caller.remainingMs?.() ?? Infinity));
    const values = {
      ":afterCrash": "hold",
      ":effects": effects,
      ":openShard": openShardOf({ ...record, afterCrash: "hold" }),
      ":generation": record.generation,
      ":attempt": record.attempt,
      ":status": "processing",
      ":now": Date.now(),
    };
    const input = {
      TableName: name,
      Key: key(record.pk),
      UpdateExpression: "SET #afterCrash = :afterCrash, #effects = :effects, #openShard = :openShard REMOVE #expiresAt",
      ConditionExpression:
        "#generation = :generation AND #attempt = :attempt AND #status = :status AND #leaseEndsAtMs > :now",
      ExpressionAttributeNames: Object.fromEntries(members.map((member) => [`#${member}`, attribute(member)])),
      ExpressionAttributeValues: marshall(values, WITHOUT_UNDEFINED),
    };
    return callBlocking(this.#client, "UpdateItem", input, timeoutMs);
  }

  /** `undefined` once they are written. With no fence, they are sent only once. */
  async sendWithoutRecord(TransactItems: TransactWriteItem[]): Promise<NotWritten | undefined> {
    try {
      await exempt(() => this.#client.send(new TransactWriteItemsCommand({ TransactItems })));
      return undefined;
    } catch (error) {
      if (failureKind(error as DynamoDbError) !== "condition") throw error;
      return conditionsFailed((error as DynamoDbError).CancellationReasons ?? []);
    }
  }

  async read(pk: string): Promise<{ kind: "read"; record: KeyRecord | undefined } | Unavailable> {
    const found = await this.readItem(pk);
    return found.kind === "read"
      ? { kind: "read", record: found.item && decodeRecord(found.item, this.layout) }
      : found;
  }

  async readItem(pk: string): Promise<{ kind: "read"; item: Item | undefined } | Unavailable> {
    const input = { TableName: this.layout.name, Key: this.layout.key(pk), ConsistentRead: true };
    const reply = await sendWithRetries(
      (limit) => this.#client.send(new GetItemCommand(input), limit),
      this.#caller.remainingMs,
    );
    return reply.kind === "sent"
      ? { kind: "read", item: reply.output.Item }
      : this.#unavailable(reply, [input.TableName]);
  }

  async #write(next: KeyRecord, own: OwnAction, actions: TransactWriteItem[], stake: Stake): Promise<Written> {
    const reply = await sendWithRetries((limit) => this.#send(own, actions, limit), this.#caller.remainingMs, stake);
    if (reply.kind === "sent") return { kind: "written", record: next };
    if (reply.kind !== "condition") {
      return this.#unavailable(
        reply,
        [own, ...actions].map((action) => Object.values(action)[0].TableName),
      );
    }

    const [ownReason, ...reasons] = reply.error.CancellationReasons ?? [];
    if (ownReason && ownReason.Code !== "ConditionalCheckFailed") {
      return conditionsFailed(reasons);
    }
    // Some servers leave the old item out of the error.
    const item = (ownReason ?? reply.error).Item;
    const found = item
      ? ({ kind: "read", record: decodeRecord(item, this.layout) } as const)
      : await this.read(next.pk);
    if (found.kind === "unavailable") return { ...found, why: "unknown" };
    // A write whose reply was lost is sent again: the record that blocks us can be our own.
    if (found.record?.fence === next.fence) return { kind: "written", record: next };
    return { kind: "blocked", record: found.record };
  }

  #send(own: OwnAction, actions: TransactWriteItem[], limit: CallLimit): Promise<unknown> {
    if (actions.length) return this.#transact(own, actions, limit);
    if ("Put" in own) return this.#client.send(new PutItemCommand(own.Put), limit);
    return this.#client.send(new UpdateItemCommand(own.Update), limit);
  }

  async #transact(own: OwnAction, actions: TransactWriteItem[], limit: CallLimit): Promise<unknown> {
    try {
      return await this.#client.send(new TransactWriteItemsCommand({ TransactItems: [own, ...actions] }), limit);
    } catch (error) {
      const [_ownReason, ...reasons] = (error as DynamoDbError).CancellationReasons ?? [];
      this.#caller.onConflict?.(actions.filter((_, at) => reasons[at]?.Code === "TransactionConflict"));
      throw error;
    }
  }

  /** A request that DynamoDB will never accept is a mistake to throw, not an outage to wait out. */
  #unavailable({ kind, error }: SendFailure, tables: string[]): Unavailable {
    if (kind !== "rejected") return { kind: "unavailable", why: kind, error };
    const reason = error.CancellationReasons?.find(({ Message }) => Message)?.Message ?? error.message;
    // Two puts to one item cannot be seen while staging, since a put does not say which attributes are its key.
    const code = /multiple operations on one item/.test(reason) ? "duplicate_write" : "store_rejected";
    const names = [...new Set(tables)].map((name) => JSON.stringify(name)).join(", ");
    const message = `DynamoDB refused a request to ${names}. ${error.name}: ${JSON.stringify(reason)}`;
    if (code === "store_rejected") this.#caller.onRejected?.(message, error);
    throw new IdempotencyError(code, message, { cause: error });
  }
}

type OwnAction = { Put: Put } | { Update: Update };

function conditionsFailed(reasons: CancellationReason[]): NotWritten {
  const failed = reasons.flatMap(({ Code, Item: item }, position) =>
    Code === "ConditionalCheckFailed" ? { position, item } : [],
  );
  return { kind: "condition-failed", failed };
}
