import { startSpan } from "../base/trace.ts";
import { completed, withEvents } from "../format/transitions.ts";
import type { Written } from "../store/key-table.ts";
import { packResponse, responseJson } from "../store/responses.ts";
import type { Failure, Owner } from "./owner.ts";
import type { Verdict } from "./source.ts";
import { classify } from "./source.ts";
import type { StagedTransaction } from "./transaction.ts";
/** Stores the result with what was staged, in one write. Gives the reason if that did not go through. */
export async function commit(
  owner: Owner,
  result: unknown,
  verdict: Verdict,
  staged: StagedTransaction,
): Promise<Failure | undefined> {
  const { request, ownership } = owner;
  const { settings, table } = request;
  const { record } = ownership;
  const stored = settings.redact ? await redacted(result, settings.redact) : { result };
  const json = stored && responseJson(stored.result);
  const changes = completed(record, settings.ttlSeconds);
  const packed = json ? packResponse(json, record, changes.expiresAt, table.name, staged.room) : undefined;
  const ids = verdict.kind === "success" ? [...owner.ids] : [];
  const storedVerdict = settings.redact ? stored && classify(request.source, stored.result) : verdict;
  const made = storedVerdict?.createdResource ?? ids[0];
  Object.assign(changes, packed?.attributes, made && { made }, ids[0] && { ids }, withEvents(record, staged.eventIds));

  const span = startSpan(settings.tracer, "commit", request.trace, { "db.system.name": "aws.dynamodb" });
  const actions = [...staged.actions, ...(packed?.parts ?? [])];
  let written: Written | undefined;
  try {
    written = await span.run(() => ownership.write(() => changes, actions));
  } finally {
    span.end(written?.kind !== "written");
  }
  if (written.kind !== "written") return staged.explain(written);
  settings.cache?.keep(written.record);
  owner.report("commit", { made, transition: "processing->completed" });
  if (!packed) owner.report("not_replayable", { made, reason: stored ? undefined : "redact_failed" });
  return undefined;
}

/** `undefined` if `redact` fails. The handler has run, so the request commits all the same, with nothing to replay. */
async function redacted(
  result: unknown,
  redact: (response: unknown) => unknown,
): Promise<{ result: unknown } | undefined> {
  try {
    const copy = JSON.parse(JSON.stringify({ result })).result;
    const returned = await redact(copy);
    // `(response) => delete response.cookies` edits the copy, and returns true.
    return { result: returned === true ? copy : (returned ?? copy) };
  } catch {
    return undefined;
  }
}
