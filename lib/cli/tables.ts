import {
  DynamoDBClient,
  type DynamoDBClientConfig,
  paginateScan,
  type ScanCommandInput,
} from "@aws-sdk/client-dynamodb";
import type { Item } from "../format/item.ts";
import { KeyTable } from "../store/key-table.ts";
import type { Options } from "./arguments.ts";
import { CommandError } from "./exit.ts";
import { counted, quoted } from "./text.ts";

const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])$/;
const SCAN_SEGMENTS = 4;

export function clientConfig(options: Options, env: NodeJS.ProcessEnv): DynamoDBClientConfig {
  const { region, profile, endpoint = env.AWS_ENDPOINT_URL_DYNAMODB || env.AWS_ENDPOINT_URL || undefined } = options;
  if (endpoint !== undefined && !(/^https?:\/\//.test(endpoint) && URL.canParse(endpoint))) {
    throw new CommandError("usage", "The endpoint must be a URL, such as http://127.0.0.1:8000.");
  }
  const requestHandler = { connectionTimeout: 5000, requestTimeout: 30_000, throwOnRequestTimeout: true };
  if (!endpoint || !LOOPBACK.test(new URL(endpoint).hostname)) return { endpoint, region, profile, requestHandler };
  // Any of these left open would send the SDK looking, as far as the instance metadata service.
  const credentials = { accessKeyId: "local", secretAccessKey: "local" };
  return { endpoint, region: region ?? "us-east-1", credentials, defaultsMode: "standard", requestHandler };
}

/** The kit's two tables, as the command line names them. A command asks only for those that it needs. */
export class Tables {
  readonly client: DynamoDBClient;
  readonly outboxTable: string | undefined;
  readonly description: string;
  readonly #table: string | undefined;
  readonly #note: (line: string) => void;

  constructor(options: Options, env: NodeJS.ProcessEnv, note: (line: string) => void) {
    const config = clientConfig(options, env);
    this.client = new DynamoDBClient(config);
    this.#table = options.table ?? env.IDEMPOTENCY_TABLE;
    this.outboxTable = options["outbox-table"] ?? env.OUTBOX_TABLE;
    const names = [this.#table, this.outboxTable].flatMap((name) => (name ? [quoted(name)] : []));
    this.description = `${names.join(" or ")} at ${config.endpoint ?? "AWS"}`;
    this.#note = note;
  }

  get store(): KeyTable {
    if (!this.#table) throw new CommandError("usage", "Pass --table, or set IDEMPOTENCY_TABLE.");
    return new KeyTable(this.client, this.#table);
  }

  noteMissingOutbox(): void {
    if (!this.outboxTable) this.#note("Events are not looked at: pass --outbox-table, or set OUTBOX_TABLE.");
  }

  /** A filter saves no capacity, so this says what the scan cost. */
  async scan(input: ScanCommandInput): Promise<Item[]> {
    const items: Item[] = [];
    let [scanned, units] = [0, 0];
    const scanSegment = async (_: unknown, Segment: number): Promise<void> => {
      const segment = { ...input, Segment, TotalSegments: SCAN_SEGMENTS, ReturnConsumedCapacity: "TOTAL" as const };
      for await (const page of paginateScan({ client: this.client }, segment)) {
        items.push(...(page.Items ?? []));
        scanned += page.ScannedCount ?? 0;
        units += page.ConsumedCapacity?.CapacityUnits ?? 0;
      }
    };
    await Promise.all(Array.from({ length: SCAN_SEGMENTS }, scanSegment));
    this.#note(`Scanned all of ${input.TableName}: ${counted(scanned, "item")}, ${counted(units, "read unit")}.`);
    return items;
  }
}
