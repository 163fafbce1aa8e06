import { ScanCommand } from "@aws-sdk/client-dynamodb";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import type { Item } from "../lib/format/item.ts";
import { itemBytes } from "../lib/format/item.ts";
import type { Bed } from "./bed.ts";
import { type Contender, newRequest } from "./contenders.ts";
import { printTable } from "./rounds.ts";

interface Cost {
  operations: string[];
  writeUnits: number;
  itemBytes: number[];
}

/** DynamoDB Local reports the wrong capacity for transactions, so units are worked out from the items that each call changed. */
export async function costOf(bed: Bed, request: () => Promise<unknown>): Promise<Cost> {
  async function everyItem(): Promise<Map<string, Item>> {
    const scans = Object.values(bed.tables).map((TableName) => bed.local.client.send(new ScanCommand({ TableName })));
    const pages = await Promise.all(scans);
    if (pages.some((page) => page.LastEvaluatedKey)) throw new Error("Count units before the tables have grown.");
    return new Map(pages.flatMap(({ Items = [] }) => Items.map((item) => [JSON.stringify(item), item])));
  }

  const seen: { operation: string; before: Map<string, Item> }[] = [];
  bed.onCall = async (operation) => {
    seen.push({ operation, before: await everyItem() });
  };
  await request();
  bed.onCall = undefined;
  const after = await everyItem();
  const written = seen.flatMap(({ operation, before }, at) =>
    [...(seen[at + 1]?.before ?? after)]
      .filter(([text]) => !before.has(text))
      .map(([, item]) => ({ bytes: itemBytes(item), factor: operation === "TransactWriteItems" ? 2 : 1 })),
  );
  return {
    operations: seen.map(({ operation }) => operation),
    writeUnits: written.reduce((sum, { bytes, factor }) => sum + factor * Math.ceil(bytes / 1024), 0),
    itemBytes: written.map(({ bytes }) => bytes),
  };
}

export async function calls(bed: Bed): Promise<void> {
  const rows: (string | number)[][] = [];
  for (const name of Object.keys(bed.handlers) as Contender[]) {
    // The steady state: a watched handler's first request in a process makes one more call, for its mark.
    await bed.handlers[name](newRequest(), lambdaContext());
    const event = newRequest();
    const send = (): Promise<unknown> => bed.handlers[name](event, lambdaContext());
    const [first, retry] = [await costOf(bed, send), await costOf(bed, send)];
    const operations = `${first.operations.length}: ${first.operations.join(", ")}`;
    rows.push([name, operations, retry.operations.length, first.writeUnits, first.itemBytes.join(", ")]);
  }
  printTable(
    "Calls and write units",
    ["handler", "first request", "retry", "write units", "bytes of each item written"],
    rows,
  );
}
