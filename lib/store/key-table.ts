import { randomUUID } from "node:crypto";
import {
  type DynamoDBClient,
  GetItemCommand,
  type Put,
  PutItemCommand,
  type TransactWriteItem,
  TransactWriteItemsCommand,
  type Update,
  UpdateItemCommand,
} from "@aws-sdk/client-dynamodb";
import { convertToAttr, marshall, unmarshall } from "@aws-sdk/util-dynamodb";
import { IdempotencyError } from "../base/errors.ts";
import type { Item } from "../format/item.ts";
import { type KeyRecord, RECORD_FORMAT } from "../format/record.ts";
import type { Changes } from "../format/transitions.ts";
import { type DynamoDbError, type FailureKind, type SendFailure, sendWithRetries } from "./retry.ts";

/** DynamoDB gave no usable answer. Only after `"unknown"` may a write have been applied. */
export type Unavailable = { kind: "unavailable"; why: FailureKind; error: DynamoDbError };

export type NotWritten =
  /** The record is not as the writer last saw it. */
  | { kind: "blocked"; record: KeyRecord | undefined }
  /** The positions of the accompanying actions whose conditions failed. */
  | { kind: "condition-failed"; positions: number[] }
  | Unavailable;

export type Written = { kind: "written"; record: KeyRecord } | NotWritten;

const WITHOUT_UNDEFINED = { removeUndefinedValues: true };

/** Every expression on the idempotency table. */
export class KeyTable {
  readonly #client: DynamoDBClient;
  readonly #onRejected: ((message: string) => void) | undefined;
  readonly name: string;

  constructor(client: DynamoDBClient, name: string, onRejected?: (message: string) => void) {
    this.#client = client;
    this.#onRejected = onRejected;
    this.name = name;
  }

  /** Writes a record where there is none, or only an expired one. */
  create(record: KeyRecord, actions: TransactWriteItem[] = []): Promise<Written> {
    const Put: Put = {
      TableName: this.name,
      Item: marshall(record, WITHOUT_UNDEFINED),
      ConditionExpression: "attribute_not_exists(pk) OR (expiresAt <= :now AND #format <= :format)",
      ExpressionAttributeNames: { "#format": "format" },
      ExpressionAttributeValues: {
        ":now": { N: `${Math.floor(Date.now() / 1000)}` },
        ":format": { N: `${RECORD_FORMAT}` },
      },
      ReturnValuesOnConditionCheckFailure: "ALL_OLD",
    };
    // A conflict on a reservation means that the key's owner is committing. Sending it again could cancel that commit.
    const giveUpOn = record.status === "processing" ? "conflict" : undefined;
    return this.#write(record, { Put }, actions, giveUpOn);
  }

  /** Changes a record only if nobody has written it since it was `seen`, and sets a new fence. */
  change(seen: KeyRecord, changes: Changes, actions: TransactWriteItem[] = []): Promise<Written> {
    const fence = randomUUID();
    const names: Record<string, string> = { "#fence": "fence" };
    const values: Item = { ":seen": { S: seen.fence }, ":fence": { S: fence } };
    let set = "SET #fence = :fence";
    let remove = "";
    for (const [name, value] of Object.entries(changes)) {
      if (name === "fence") continue;
      names[`#${name}`] = name;
      if (value === undefined) remove += `${remove ? "," : " REMOVE"} #${name}`;
      else {
        set += `, #${name} = :${name}`;
        values[`:${name}`] = convertToAttr(value, WITHOUT_UNDEFINED);
      }
    }
    const Update: Update = {
      TableName: this.name,
      Key: { pk: { S: seen.pk } },
      UpdateExpression: set + remove,
      ConditionExpression: "#fence = :seen",
      ExpressionAttributeNames: names,
      ExpressionAttributeValues: values,
      ReturnValuesOnConditionCheckFailure: "ALL_OLD",
    };
    return this.#write(Object.assign({}, seen, changes, { fence }), { Update }, actions);
  }

  async read(pk: string): Promise<{ kind: "read"; record: KeyRecord | undefined } | Unavailable> {
    const found = await this.readItem(pk);
    return found.kind === "read" ? { kind: "read", record: found.item && decodeRecord(found.item) } : found;
  }

  async readItem(pk: string): Promise<{ kind: "read"; item: Item | undefined } | Unavailable> {
    const input = { TableName: this.name, Key: { pk: { S: pk } }, ConsistentRead: true };
    const reply = await sendWithRetries(() => this.#client.send(new GetItemCommand(input)));
    return reply.kind === "sent" ? { kind: "read", item: reply.output.Item } : this.#unavailable(reply, [this.name]);
  }

  async #write(
    next: KeyRecord,
    own: OwnAction,
    actions: TransactWriteItem[],
    giveUpOn?: FailureKind,
  ): Promise<Written> {
    const reply = await sendWithRetries(() => this.#send(own, actions), giveUpOn);
    if (reply.kind === "sent") return { kind: "written", record: next };
    if (reply.kind !== "condition") {
      return this.#unavailable(
        reply,
        [own, ...actions].map((action) => Object.values(action)[0].TableName),
      );
    }

    const [ownReason, ...reasons] = reply.error.CancellationReasons ?? [];
    if (ownReason && ownReason.Code !== "ConditionalCheckFailed") {
      const positions = reasons.flatMap((reason, at) => (reason.Code === "ConditionalCheckFailed" ? [at] : []));
      return { kind: "condition-failed", positions };
    }
    // Some servers leave the old item out of the error.
    const item = (ownReason ?? reply.error).Item;
    const found = item ? ({ kind: "read", record: decodeRecord(item) } as const) : await this.read(next.pk);
    if (found.kind === "unavailable") return { ...found, why: "unknown" };
    // A write whose reply was lost is sent again: the record that blocks us can be our own.
    if (found.record?.fence === next.fence) return { kind: "written", record: next };
    return { kind: "blocked", record: found.record };
  }

  #send(own: OwnAction, actions: TransactWriteItem[]): Promise<unknown> {
    if (actions.length) return this.#client.send(new TransactWriteItemsCommand({ TransactItems: [own, ...actions] }));
    if ("Put" in own) return this.#client.send(new PutItemCommand(own.Put));
    return this.#client.send(new UpdateItemCommand(own.Update));
  }

  /** A request that DynamoDB will never accept is a mistake to throw, not an outage to wait out. */
  #unavailable({ kind, error }: SendFailure, tables: string[]): Unavailable {
    if (kind !== "rejected") return { kind: "unavailable", why: kind, error };
    const reason = error.CancellationReasons?.find(({ Message }) => Message)?.Message ?? error.message;
    // Two puts to one item cannot be seen while staging, since a put does not say which attributes are its key.
    const code = /multiple operations on one item/.test(reason) ? "duplicate_write" : "store_rejected";
    const message = `DynamoDB refused a request to ${[...new Set(tables)].join(", ")}. ${error.name}: ${reason}`;
    if (code === "store_rejected") this.#onRejected?.(message);
    throw new IdempotencyError(code, message, { cause: error });
  }
}

type OwnAction = { Put: Put } | { Update: Update };

export function decodeRecord(item: Item): KeyRecord {
  if (item.format?.N !== `${RECORD_FORMAT}`) {
    throw new IdempotencyError(
      "unsupported_record_format",
      `This key's record has format ${item.format?.N}; this release reads ${RECORD_FORMAT}. Upgrade the kit.`,
    );
  }
  return unmarshall(item) as KeyRecord;
}
