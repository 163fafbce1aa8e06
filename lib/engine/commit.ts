import type { Untyped } from "../base/checks.ts";
import { startSpan } from "../base/trace.ts";
import { completed, withEvents } from "../format/transitions.ts";
import type { Written } from "../store/key-table.ts";
import { packResponse, responseJson } from "../store/responses.ts";
import type { KeyedRequest } from "./identify.ts";
import type { Obstacle, RunView } from "./run-view.ts";
import type { Verdict } from "./source.ts";
import { classify } from "./source.ts";
import type { Staged } from "./transaction.ts";
/** Stores the result with what was staged, in one write. Gives the reason if that did not go through. */
export async function commit(
  run: RunView,
  result: unknown,
  verdict: Verdict,
  staged: Staged,
): Promise<Obstacle | undefined> {
  const { request, attempt } = run;
  const { settings, table } = request;
  const { record } = attempt;
  const isKept = !request.isKeyless && !isStream(result) && !isStream((result as Untyped)?.body);
  const stored = settings.redact && result !== undefined ? await redacted(result, request) : { result };
  const json = isKept && stored && responseJson(stored.result);
  const changes = completed(record, settings.ttlSeconds);
  const packed = json ? packResponse(json, record, changes.expiresAt, table.layout, staged.room) : undefined;
  const ids = verdict.kind === "success" ? [...run.ids] : [];
  const storedVerdict = settings.redact ? stored && classify(request.source, stored.result) : verdict;
  const created = storedVerdict?.createdResource;
  const made = (created && request.isKeyless ? request.source.loggable?.(created) : created) ?? ids[0];
  Object.assign(changes, packed?.attributes, made && { made }, ids[0] && { ids }, withEvents(record, staged.eventIds));

  if (request.hooks?.resumer === "abandon") changes.abandoned = true;

  const span = startSpan(settings.tracer, "commit", request.trace, { "db.system.name": "aws.dynamodb" });
  const actions = [...staged.actions, ...(packed?.parts ?? [])];
  let written: Written | undefined;
  try {
    written = await span.run(() => attempt.write(() => changes, actions));
  } finally {
    span.end(written?.kind !== "written");
  }
  if (written.kind !== "written") return staged.explain(written);
  if (!request.isKeyless) settings.cache?.keep(written.record);
  run.report("commit", { made, transition: "processing->completed" });
  if (!packed && !request.isKeyless)
    run.report("not_replayable", { made, reason: stored ? undefined : "redact_failed" });
  return undefined;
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
