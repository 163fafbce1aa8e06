import { derivedId } from "../format/record.ts";
import type { Answer, SdkCall } from "../watch/types.ts";
import { sharesIdentity } from "./identity.ts";
import type { Capturing } from "./pending.ts";
import { forwardSend } from "./sends/forward.ts";

/** Keeps a send to a queue, topic or bus as outbox entries, where the publisher can make it. */
export async function answerSend(captured: Capturing, call: SdkCall): Promise<Answer> {
  const { request, attempt } = captured.run;
  const { scope, trace, settings, invocation } = request;
  // Stepping aside commits entries before the key completes, so a later attempt must not come to the same ids.
  const newId = (): string => derivedId(attempt.record, "event", `send ${attempt.record.attempt} ${captured.sends++}`);
  const region = await call.client.config.region();
  const contentType = call.request.headers["content-type"];
  const { functionArn } = invocation;
  const forwarded = forwardSend(
    { ...call, commandName: `${call.operation}Command`, region, contentType, functionArn },
    { scope, trace, newId },
  );
  if (!forwarded) return {};
  if ("reason" in forwarded) return forwarded;
  const TableName = settings.outboxTable ?? process.env.OUTBOX_TABLE;
  if (!TableName) return { why: "cannot be forwarded without an outbox. Call `outbox.grant`, or pass `outboxTable`." };
  if (!(await sharesIdentity(captured.client, call.request))) {
    return { why: "has another region or credentials than the kit, so the publisher cannot send it. Use `once.step`." };
  }
  if (!captured.isCapturing || call.signal?.aborted) return {};
  const entries = forwarded.items.map((Item) => ({ action: { Put: { TableName, Item } }, eventId: Item.pk?.S }));
  return captured.keep(entries, `${call.operation} on ${call.clientName.replace(/Client$/, "")}`) ?? forwarded.reply;
}
