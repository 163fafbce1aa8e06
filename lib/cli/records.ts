import { unmarshall } from "@aws-sdk/util-dynamodb";
import type { Scope } from "../base/key.ts";
import { type KeyRecord, partitionKey, stateOf } from "../format/record.ts";
import type { KeyTable } from "../store/key-table.ts";
import type { Command } from "./command.ts";
import { CommandError } from "./exit.ts";
import { quoted } from "./text.ts";

/** How a record is tied to a term, closest first. */
const TIES = ["id", "location", "event", "key", "resource"] as const;
/** A key such as `1` can belong to every tenant. */
const MOST_MATCHES = 20;

export interface Match {
  record: KeyRecord;
  tie: (typeof TIES)[number];
}

export function scopeOf({ key, tenant, operation, resource }: Scope): Scope {
  return { key, tenant, operation, resource };
}

export function describeScope({ key, tenant, operation, resource }: Scope): string {
  const parts = Object.entries({ key, tenant, operation, resource }).filter(([, text]) => text);
  return parts.map(([name, text]) => `${name} ${quoted(text)}`).join(", ");
}

/** The records that `--record` or the command's one operand names, closest first. */
export async function findNamed(command: Command): Promise<Match[]> {
  const { operands, options, tables } = command;
  if (operands.length !== (options.record ? 0 : 1)) throw new CommandError("usage", "Give one key or id, or --record.");
  if (!options.record) return findRecords(operands[0] as string, command);
  // Items whose id has a `#` are parts of a large response.
  const record = options.record.includes("#") ? undefined : await readRecord(tables.store, options.record);
  return record && isInScope(record, command) ? [{ record, tie: "key" }] : [];
}

export async function findRecords(term: string, command: Command): Promise<Match[]> {
  const { tables, options, note } = command;
  const { store } = tables;
  const { tenant, operation, resource = "" } = options;
  if (tenant !== undefined && operation !== undefined) {
    const record = await readRecord(store, partitionKey({ tenant, operation, resource, key: term }));
    if (record) return [{ record, tie: "key" }];
  }

  // The partition key is a hash, and an index would add its cost to every request.
  const attributes = ["pk", "key", "tenant", "operation", "resource", "made", "ids", "events", "createdAtMs"];
  const items = await tables.scan({
    TableName: store.name,
    FilterExpression: `#key = :term OR ${["made", "ids", "events", "resource"].map((name) => `contains(#${name}, :term)`).join(" OR ")}`,
    ProjectionExpression: attributes.map((name) => `#${name}`).join(", "),
    ExpressionAttributeNames: Object.fromEntries(attributes.map((name) => [`#${name}`, name])),
    ExpressionAttributeValues: { ":term": { S: term } },
  });
  const found = items
    .map((item) => unmarshall(item) as KeyRecord)
    .filter((record) => isInScope(record, command))
    .flatMap((record) => {
      const tie = tieOf(record, term);
      return tie ? [{ record, tie }] : [];
    })
    .sort((a, b) => TIES.indexOf(a.tie) - TIES.indexOf(b.tie) || a.record.createdAtMs - b.record.createdAtMs);
  if (found.length > MOST_MATCHES) {
    note(`${found.length} records match; these are the first ${MOST_MATCHES}. Narrow with --tenant or --operation.`);
  }

  // A scan can lag, so what is shown or changed is read again.
  const matches = found.slice(0, MOST_MATCHES).map(async ({ record: { pk } }): Promise<Match[]> => {
    const record = await readRecord(store, pk);
    const tie = record && tieOf(record, term);
    return tie ? [{ record, tie }] : [];
  });
  return (await Promise.all(matches)).flat();
}

export function closestOf(matches: Match[]): Match[] {
  return matches.filter(({ tie }) => tie === matches[0]?.tie);
}

/** The closest match. Among equals it never guesses. */
export function onlyRecord(matches: Match[], command: Command): KeyRecord | undefined {
  const closest = closestOf(matches).map(({ record }) => record);
  if (closest.length < 2) return closest[0];
  refuseToChoose(closest, command);
}

export function refuseToChoose(records: KeyRecord[], { note }: Command): never {
  for (const record of records) note(`  --record=${record.pk}  ${stateOf(record)}  ${describeScope(record)}`);
  throw new CommandError("refused", "Several records match. Narrow with --tenant, --operation or --resource.");
}

function tieOf({ key, resource = "", made, ids, events }: KeyRecord, term: string): Match["tie"] | undefined {
  const actsOnIt = resource === term || resource.split("/").includes(term);
  const ties = {
    id: ids?.includes(term),
    // A request that only changes an order can answer with its Location too.
    location: made === term || (made?.endsWith(`/${term}`) && !actsOnIt),
    event: events?.includes(term),
    key: key === term,
    resource: actsOnIt,
  };
  return TIES.find((tie) => ties[tie]);
}

export function isInScope(scope: Partial<Scope>, { options }: Command): boolean {
  return (["tenant", "operation", "resource"] as const).every(
    (part) => options[part] === undefined || scope[part] === undefined || options[part] === scope[part],
  );
}

async function readRecord(store: KeyTable, pk: string): Promise<KeyRecord | undefined> {
  const found = await store.read(pk);
  if (found.kind === "unavailable") throw found.error;
  return found.record;
}
