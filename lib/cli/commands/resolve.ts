import type { TransactWriteItem } from "@aws-sdk/client-dynamodb";
import { isStoredStatus } from "../../base/statuses.ts";
import type { KeyRecord, StepRecord } from "../../format/record.ts";
import { MAX_STEPS_BYTES, stateOf } from "../../format/record.ts";
import { type Changes, completed, remember } from "../../format/transitions.ts";
import { packResponse } from "../../store/responses.ts";
import { agreeTo, type Command, type Report } from "../command.ts";
import { CommandError } from "../exit.ts";
import { closestOf, findNamed, type Match, onlyRecord, refuseToChoose } from "../records.ts";
import { isoTime, quoted } from "../text.ts";
import { timeline, viewOf } from "../timeline.ts";

/** What a transaction has left beside the record. */
const ROOM = { actions: 99, bytes: 4_000_000 };
const DAY_SECONDS = 86_400;

type GivenResponse = { statusCode?: unknown; headers?: unknown; body?: unknown };

interface Plan {
  /** For the record's history. */
  note: string;
  effect: string;
  changes: Changes;
  parts?: TransactWriteItem[];
}

export async function resolve(command: Command): Promise<Report> {
  const { tables } = command;
  const planFor = chosenAction(command);
  const matches = await findNamed(command);
  const record = onlyRecord(worthResolving(matches), command);
  if (!record) throw new CommandError("not_found", "No record matches.");
  const state = stateOf(record);
  if (state === "running")
    refuse(`An attempt holds this key until ${isoTime(record.leaseEndsAtMs)}, and may yet commit.`);
  if (isOver(record)) {
    // An order's id finds the request that made it first, but can also be the key or the resource of its stuck payment.
    const records = matches.map((match) => match.record);
    if (!records.every(isOver)) refuseToChoose(records, command);
    refuse(`This key has ${state}: there is nothing to resolve.`);
  }

  const { note, effect, changes, parts } = planFor(record);
  await agreeTo([...timeline(await viewOf(record, tables)), "", `Plan: ${effect}`], command);

  // Fenced on the record that was shown: if a retry has come since, the operator agreed to something else.
  const history = remember(record, "resolved", note);
  const written = await tables.store.change(record, { ...changes, history }, parts);
  if (written.kind === "unavailable") {
    throw new CommandError("failed", `DynamoDB did not confirm the change (${written.error}). Inspect the key.`);
  }
  if (written.kind !== "written") refuse("The record changed since it was shown, and was left alone. Look again.");
  return { outcome: "ok", json: { plan: effect, record: await viewOf(written.record, tables) }, lines: ["Resolved."] };
}

/** One tenant may use a key on several routes. Between tenants the operator must choose, finished or not. */
function worthResolving(matches: Match[]): Match[] {
  const closest = closestOf(matches);
  const unfinished = closest.filter(({ record }) => !isOver(record));
  return unfinished.length && new Set(closest.map(({ record }) => record.tenant)).size === 1 ? unfinished : closest;
}

function isOver(record: KeyRecord): boolean {
  return ["completed", "expired"].includes(stateOf(record));
}

/** Checks the command line before anything is scanned. */
function chosenAction({ options, tables }: Command): (record: KeyRecord) => Plan {
  const { release, complete, step, done, "not-done": notDone, "ttl-seconds": ttl } = options;
  const chosen = [release, complete, done, notDone].filter((given) => given !== undefined);
  if (chosen.length !== 1 || (step === undefined) !== (done === undefined && !notDone)) {
    misuse("Give one of --release, --complete JSON, --step NAME --done JSON and --step NAME --not-done.");
  }
  if (ttl !== undefined && (complete === undefined || !/^[1-9]\d{0,8}$/.test(ttl))) {
    misuse("--ttl-seconds goes with --complete, and takes a whole number above 0.");
  }
  if (complete !== undefined) {
    const result = parseJson("--complete", complete);
    checkResponse(result);
    return (record) => completing(record, result, Number(ttl ?? defaultTtlSeconds(record)), tables.store.name);
  }
  if (step === undefined) return releasing;
  if (done === undefined) return (record) => unmaking(record, openStep(record, step));
  const result = JSON.stringify(parseJson("--done", done));
  return (record) => finishing(record, openStep(record, step), result);
}

function releasing(record: KeyRecord): Plan {
  if (record.status === "failed") refuse("This key is released already: the next retry runs the handler.");
  const steps = record.steps ? " Its finished steps keep their results, and open ones are looked up first." : "";
  return {
    note: "released",
    effect: `Release the key. The next retry runs the handler again, and repeats whatever it did not stage.${steps}`,
    changes: { status: "failed" },
  };
}

/** Never less than the key had left: once it expires, a retry does the work again. */
function defaultTtlSeconds({ expiresAt = 0 }: KeyRecord): number {
  return Math.max(DAY_SECONDS, expiresAt - Date.now() / 1000);
}

function completing(record: KeyRecord, result: unknown, ttlSeconds: number, table: string): Plan {
  const open = record.steps?.find(({ status }) => status === "open");
  if (open) refuse(`Step ${quoted(open.name)} is open. Settle it first, with --step.`);
  const done = completed(record, ttlSeconds);
  const packed = packResponse(JSON.stringify({ result }), record, done.expiresAt, table, ROOM);
  if (!packed) misuse("The result for --complete is too large to store.");
  const { statusCode } = (result ?? {}) as GivenResponse;
  const answer = statusCode ? `the given ${statusCode}` : "the given result (over HTTP, as the body of a 200)";
  return {
    note: "completed",
    effect: `Complete the key. Until ${isoTime(done.expiresAt * 1000)} every retry gets ${answer}, and the handler does not run. The writes and events that it would have staged are not made.`,
    changes: { ...done, ...packed.attributes },
    parts: packed.parts,
  };
}

function finishing(record: KeyRecord, step: StepRecord, result: string): Plan {
  const changes = releasedWith(record, { ...step, status: "done", result, notDone: undefined });
  if (Buffer.byteLength(JSON.stringify(changes.steps)) > MAX_STEPS_BYTES) {
    misuse(`Step results may total ${MAX_STEPS_BYTES} bytes.`);
  }
  return {
    note: `${step.name} done`,
    effect: `Record step ${quoted(step.name)} as done, and release the key. The next retry gets the given result in place of the call, and goes on from there.`,
    changes,
  };
}

function unmaking(record: KeyRecord, step: StepRecord): Plan {
  const settlesAtMs = step.deadlineMs + step.settleMs;
  if (settlesAtMs > Date.now())
    refuse(`The call may be in flight until ${isoTime(settlesAtMs)}. Look again after that.`);
  return {
    note: `${step.name} not done`,
    effect: `Record that the call of step ${quoted(step.name)} was never made, and release the key. The next retry makes it, unless its lookup finds it.`,
    // The step stays, or its `prepare` would commit a second time.
    changes: releasedWith(record, { ...step, notDone: true }),
  };
}

function releasedWith({ steps }: KeyRecord, settled: StepRecord): Changes {
  return { status: "failed", steps: steps?.map((step) => (step.name === settled.name ? settled : step)) };
}

function openStep({ steps = [] }: KeyRecord, name: string): StepRecord {
  const open = steps.filter(({ status }) => status === "open");
  const names = open.map((step) => quoted(step.name)).join(", ") || "none";
  return open.find((step) => step.name === name) ?? refuse(`No step ${quoted(name)} is open. Open steps: ${names}.`);
}

function parseJson(option: string, text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    misuse(`${option} takes JSON. ${(error as Error).message}.`);
  }
}

/** A completed key cannot be resolved again, so a response that no caller could use is stopped here. */
function checkResponse(result: unknown): void {
  const { statusCode, headers = {}, body = "" } = (result ?? {}) as GivenResponse;
  if (statusCode === undefined) return;
  // A client would retry a status that the kit does not store, and get it again for as long as the key lives.
  if (typeof statusCode !== "number" || !/^[234]\d\d$/.test(`${statusCode}`) || !isStoredStatus(statusCode)) {
    misuse("A response needs a final statusCode: 200 to 499, but not 401, 403, 408, 425 or 429.");
  }
  if (typeof body !== "string" || headers?.constructor !== Object) {
    misuse("A response's body must be a string, and its headers an object.");
  }
}

function refuse(message: string): never {
  throw new CommandError("refused", message);
}

function misuse(message: string): never {
  throw new CommandError("usage", message);
}
