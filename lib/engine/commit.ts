import type { TransactWriteItem } from "@aws-sdk/client-dynamodb";
import type { Untyped } from "../base/checks.ts";
import { startSpan } from "../base/trace.ts";
import type { KeyRecord } from "../format/record.ts";
import { type Changes, completed, withEvents } from "../format/transitions.ts";
import type { Written } from "../store/key-table.ts";
import { packResponse, responseJson } from "../store/responses.ts";
import type { KeyedRequest } from "./identify.ts";
import type { Exit } from "./outcome.ts";
import type { Obstacle, RunView } from "./run-view.ts";
import { classify, verdictOn } from "./source.ts";
import type { Staged } from "./transaction.ts";

const MOST_NAME_LENGTH = 100;

interface StoredAnswer {
  /** Absent where there is nothing to replay. */
  attributes?: Changes;
  /** Further items, for a response that the record cannot hold. */
  parts: TransactWriteItem[];
  /** What the stored response says it made. */
  createdResource?: string | undefined;
  hasRedactFailed?: boolean;
}

/** Stores the answer with what was staged, in one write. Gives the reason if that did not go through. */
export async function commit(run: RunView, exit: Exit, staged: Staged): Promise<Obstacle | undefined> {
  const { request, attempt } = run;
  const { settings, source, isKeyless } = request;
  const { expiresAt } = completed(attempt.record, settings.ttlSeconds);
  const { attributes, parts, createdResource, hasRedactFailed } = await storedAnswer(run, exit, expiresAt, staged.room);
  const ids = verdictOn(source, exit).kind === "success" ? [...run.ids] : [];
  const made = (createdResource && isKeyless ? source.loggable?.(createdResource) : createdResource) ?? ids[0];
  const changesTo = (record: KeyRecord): Changes => ({
    ...completed(record, settings.ttlSeconds),
    ...attributes,
    ...withEvents(record, staged.eventIds),
    ...(made && { made }),
    ...(ids.length > 0 && { ids }),
    ...(request.hooks?.resumer === "abandon" && { abandoned: true }),
  });

  const span = startSpan(settings.tracer, "commit", request.trace, { "db.system.name": "aws.dynamodb" });
  let written: Written | undefined;
  try {
    written = await span.run(() => attempt.write(changesTo, [...staged.actions, ...parts]));
  } finally {
    span.end(written?.kind !== "written");
  }
  if (written.kind !== "written") return staged.explain(written);
  if (!isKeyless) settings.cache?.keep(written.record);
  run.report("commit", { made, transition: "processing->completed" });
  if (!attributes && !isKeyless) {
    run.report("not_replayable", { made, reason: hasRedactFailed ? "redact_failed" : undefined });
  }
  return undefined;
}

/** What a record keeps of the handler's answer, so that a retry can be given it. */
export async function storedAnswer(
  { request, attempt }: RunView,
  exit: Exit,
  expiresAt: number,
  room: Staged["room"],
): Promise<StoredAnswer> {
  const { settings, source, table } = request;
  if (exit.kind === "thrown") {
    const name = `${(exit.error as Error | undefined)?.name ?? "Error"}`.slice(0, MOST_NAME_LENGTH);
    return { attributes: { thrown: { name, status: source.statusOfError?.(exit.error) } }, parts: [] };
  }
  const { result } = exit;
  const stored = settings.redact && result !== undefined ? await redacted(result, request) : { result };
  if (!stored) return { parts: [], hasRedactFailed: true };
  const isKept = !request.isKeyless && !isStream(result) && !isStream((result as Untyped)?.body);
  const json = isKept ? responseJson(stored.result) : undefined;
  const packed = json ? packResponse(json, attempt.record, expiresAt, table.layout, room) : undefined;
  return { parts: [], ...packed, createdResource: classify(source, stored.result).createdResource };
}

/** JSON would make `{}` of it. */
function isStream(value: Untyped): boolean {
  return Boolean(value?.[Symbol.asyncIterator] || value?.pipe?.call || value?.stream?.call);
}

/** `undefined` if `redact` fails. The handler has run, so the request commits all the same, with nothing to replay. */
async function redacted(result: unknown, { settings, source }: KeyedRequest): Promise<{ result: unknown } | undefined> {
  try {
    const json = JSON.stringify({ result });
    const copy = JSON.parse(json);
    const returned = await settings.redact?.(copy.result);
    // `(response) => delete response.cookies` and `(response) => (response.body = "")` edit the copy, and return something else.
    const isSideValue = typeof returned !== "object" || Object.values(copy.result ?? {}).includes(returned);
    const isEdit = returned == null || returned === true || (isSideValue && JSON.stringify(copy) !== json);
    const chosen = isEdit ? copy.result : returned;
    return { result: source.mendRedacted?.(chosen, result) ?? chosen };
  } catch {
    return undefined;
  }
}
