import { parseArgs } from "node:util";
import { CommandError } from "./exit.ts";

export const HELP = `Usage: idempotency-kit <command> [options]

  inspect TERM            The timeline of a key, a resource's id or an event's id
  inspect ID ID           Why were these two made? Answers an incident's five questions
  stuck                   Dead leases, held keys, open steps and parked events
  resolve TERM ACTION     Settles a held key or an open step, after showing the plan
  redrive [EVENT_ID...]   Sends every parked event again, or only those named

Finding a record (inspect, resolve). A TERM alone scans the whole table.
  --tenant TEXT           With --operation and a key, reads one item, and scans only if there is none
  --operation TEXT
  --resource TEXT         The request's path parameters, if its route has any
  --record=ID             In place of TERM: the id that inspect and stuck print

Actions (resolve)
  --release               The work was not done: the next retry runs the handler
  --complete JSON         The work was done: retries get this result of the handler
  --ttl-seconds N         How long --complete keeps it. Default: a day, or what the key has left if that is more
  --step NAME --done JSON The step's call was made, with this result
  --step NAME --not-done  The call was never made: the next retry makes it

Everywhere
  --table NAME            Default: $IDEMPOTENCY_TABLE
  --outbox-table NAME     Default: $OUTBOX_TABLE
  --endpoint URL          Default: $AWS_ENDPOINT_URL_DYNAMODB, or AWS. On loopback no credentials are needed
  --region NAME, --profile NAME
  --yes                   Acts without asking
  --json                  Prints one JSON document
  --help

Put -- before a TERM that begins with a dash.
Exit codes: 0 done, 1 failed, 2 wrong usage, 3 not found, 4 refused, 5 stuck found something.`;

const text = { type: "string" } as const;
const flag = { type: "boolean" } as const;

const EVERYWHERE = {
  table: text,
  "outbox-table": text,
  endpoint: text,
  region: text,
  profile: text,
  yes: { ...flag, short: "y" },
  json: flag,
  help: { ...flag, short: "h" },
};
const FINDING = { tenant: text, operation: text, resource: text, record: text };
const ACTIONS = { release: flag, complete: text, "ttl-seconds": text, step: text, done: text, "not-done": flag };
const ALL = { ...EVERYWHERE, ...FINDING, ...ACTIONS };

/** An option that a command would ignore is refused: `redrive --tenant a` must not resend everyone's events. */
const OPTIONS_OF = { inspect: FINDING, stuck: {}, resolve: { ...FINDING, ...ACTIONS }, redrive: {} };

export type CommandName = keyof typeof OPTIONS_OF;
export type Options = ReturnType<typeof parseArgs<{ options: typeof ALL }>>["values"];

export function parseArguments(args: string[]): { name: CommandName | "help"; operands: string[]; options: Options } {
  const { values: options, positionals } = parseArgs({ args, options: ALL, allowPositionals: true });
  const [given, ...operands] = positionals;
  if (options.help || given === "help") return { name: "help", operands, options };
  if (!given || !Object.hasOwn(OPTIONS_OF, given)) {
    throw new CommandError("usage", `Give a command: ${Object.keys(OPTIONS_OF).join(", ")}.`);
  }
  const name = given as CommandName;
  const stray = Object.keys(options).find((option) => !(option in EVERYWHERE || option in OPTIONS_OF[name]));
  if (stray) throw new CommandError("usage", `${name} does not take --${stray}.`);
  if (operands.includes("")) throw new CommandError("usage", "An argument is empty.");
  return { name, operands, options };
}
