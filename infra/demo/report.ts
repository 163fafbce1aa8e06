import type { Doubles } from "./one-line.ts";
import type { Side } from "./situations.ts";

export interface Count {
  orders: number;
  charges: number;
}

export type Row = { name: string } & Record<Side, Count>;

const isOnce = ({ orders, charges }: Count): boolean => orders === 1 && charges === 1;

export function report(rows: Row[]): { text: string; exitCode: number } {
  const failed = rows.filter(({ shop }) => !isOnce(shop)).map(({ name }) => name);
  const lines = [
    line("", "Unprotected", "With the kit"),
    ...rows.map(({ name, unprotected, shop }) => line(name, cell(unprotected), cell(shop))),
    "",
    "Orders are counted in the tables, and charges in the provider's ledger. (!) marks a wrong count.",
    failed.length ? `The shop FAILED: ${failed.join(", ")}.` : "The shop made one order and one charge every time.",
  ];
  return { text: lines.join("\n"), exitCode: failed.length ? 1 : 0 };
}

export function oneLineReport(sides: Record<"wrapped" | "captured", Doubles>): { text: string; exitCode: number } {
  const cells = [sides.wrapped, sides.captured].map(
    ({ wrong, faults }) => `${wrong} of ${faults}${wrong ? " (!)" : ""}`,
  );
  const lines = [line("", "idempotent(handler)", "with capture: awsSdk()"), line("Faults that double it", ...cells)];
  return { text: lines.join("\n"), exitCode: sides.captured.wrong ? 1 : 0 };
}

function line(...cells: string[]): string {
  return cells
    .map((text) => text.padEnd(26))
    .join("")
    .trimEnd();
}

function cell(count: Count): string {
  const counted = (number: number, noun: string): string => `${number} ${noun}${number === 1 ? "" : "s"}`;
  return `${counted(count.orders, "order")}, ${counted(count.charges, "charge")}${isOnce(count) ? "" : " (!)"}`;
}
