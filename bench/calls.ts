import { ScanCommand } from "@aws-sdk/client-dynamodb";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import type { Item } from "../lib/format/item.ts";
import { itemBytes } from "../lib/format/item.ts";
import type { Bed } from "./bed.ts";
import { type Contender, newRequest } from "./contenders.ts";
import { printTable } from "./rounds.ts";

/** DynamoDB Local reports the wrong capacity for transactions, so units are worked out from the items that each call changed. */
export async function calls(bed: Bed): Promise<void> {
  async function everyItem(): Promise<Map<string, Item>> {
    const scans = Object.values(bed.tables).map((TableName) => bed.local.client.send(new ScanCommand({ TableName })));
    return new Map(
      (await Promise.all(scans)).flatMap(({ Items = [] }) => Items.map((item) => [JSON.stringify(item), item])),
    );
  }

  const rows: (string | number)[][] = [];
  for (const name of Object.keys(bed.handlers) as Contender[]) {
    const event = newRequest();
    const seen: { operation: string; before: Map<string, Item> }[] = [];
    bed.onCall = async (operation) => {
      seen.push({ operation, before: await everyItem() });
    };
    await bed.handlers[name](event, lambdaContext());
    const after = await everyItem();
    const written = seen.flatMap(({ operation, before }, at) =>
      [...(seen[at + 1]?.before ?? after)]
        .filter(([text]) => !before.has(text))
        .map(([, item]) => ({ bytes: itemBytes(item), factor: operation === "TransactWriteItems" ? 2 : 1 })),
    );
    const units = written.reduce((sum, { bytes, factor }) => sum + factor * Math.ceil(bytes / 1024), 0);
    const first = seen.splice(0).map(({ operation }) => operation);
    await bed.handlers[name](event, lambdaContext());
    rows.push([
      name,
      `${first.length}: ${first.join(", ")}`,
      seen.length,
      units,
      written.map(({ bytes }) => bytes).join(", "),
    ]);
  }
  bed.onCall = undefined;
  printTable(
    "Calls and write units",
    ["handler", "first request", "retry", "write units", "bytes of each item written"],
    rows,
  );
}
