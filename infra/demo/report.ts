import type { Wrappings } from "./one-line.ts";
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

export function oneLineReport({ rerun, wrapped, captured }: Wrappings): { text: string; exitCode: number } {
  const columns = [rerun, wrapped, captured];
  const lines = [
    line("", 'with afterCrash: "rerun"', "idempotent(handler)", "with capture: awsSdk()"),
    line("Faults that double it", ...columns.map(({ wrong, faults }) => `${wrong} of ${faults}${wrong ? " (!)" : ""}`)),
    line("Keys held or failed", ...columns.map(({ stuck, faults }) => `${stuck} of ${faults}`)),
  ];
  const hasFailed = wrapped.wrong > 0 || captured.wrong > 0 || captured.stuck > 0;
  return { text: lines.join("\n"), exitCode: hasFailed ? 1 : 0 };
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
