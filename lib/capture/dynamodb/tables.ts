import { DescribeTableCommand, type DynamoDBClient, GetItemCommand } from "@aws-sdk/client-dynamodb";
import type { Untyped } from "../../base/checks.ts";
import { uncaptured } from "../../watch/context.ts";
import { schemaOf, type TableSchema, type WireItem } from "../expressions/index.ts";
import { sdkItem, wireItem } from "./wire.ts";

const schemasByClient = new WeakMap<DynamoDBClient, Map<string, TableSchema>>();

/** The reads that one run makes of the handler's tables, through the kit's client. */
export class Tables {
  readonly #client: DynamoDBClient;
  readonly #schemas: Map<string, TableSchema>;
  /** Kept for one run only: another's call may belong to an invocation that is frozen. */
  readonly #describing = new Map<string, Promise<void>>();

  constructor(client: DynamoDBClient) {
    this.#client = client;
    this.#schemas = schemasByClient.get(client) ?? new Map();
    schemasByClient.set(client, this.#schemas);
  }

  /** Known once `describe` has succeeded in this process. */
  schema(table: string): TableSchema | undefined {
    return this.#schemas.get(table);
  }

  describe(TableName: string): Promise<void> {
    const described =
      this.#describing.get(TableName) ??
      uncaptured(async () => {
        const { Table } = await this.#client.send(new DescribeTableCommand({ TableName }));
        this.#schemas.set(TableName, schemaOf(Table as Untyped));
      });
    this.#describing.set(TableName, described);
    return described;
  }

  async read(TableName: string, key: WireItem, abortSignal?: AbortSignal): Promise<WireItem | undefined> {
    const command = new GetItemCommand({ TableName, Key: sdkItem(key), ConsistentRead: true });
    const { Item } = await uncaptured(() => this.#client.send(command, { abortSignal }));
    return Item && wireItem(Item);
  }
}
