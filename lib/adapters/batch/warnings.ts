import { notify } from "../../base/observe.ts";
import type { Settings } from "../../engine/options.ts";
import type { BatchItem } from "../../sources/messages/batch-record.ts";
import type { Message } from "../../sources/messages/envelope.ts";

interface BatchWarnings {
  ofGuessedEncoding(): void;
  ofSharedKeys(item: BatchItem, message: Message): void;
}

/** What one handler cannot be sure of. Each is said once. */
export function batchWarnings(settings: Settings): BatchWarnings {
  const said = new Set<string>();
  let firstOrigin: string | undefined;

  function warn(reason: string): void {
    if (!said.has(reason))
      notify(settings.observe, { type: "warning" as never, operation: settings.operation, reason });
    said.add(reason);
  }

  return {
    ofGuessedEncoding: () =>
      warn("A batch's data may be base64, or text that a middleware has decoded. Set `decoded` to true or false."),
    ofSharedKeys({ origin, transportId }, { id }) {
      // No two queues give out one message id, but one event can be sent to both.
      if (settings.resource || !origin || (!settings.key && id === transportId)) return;
      firstOrigin ??= origin;
      if (origin === firstOrigin) return;
      warn(
        'One handler reads several queues, streams or topics, and a key that comes through two runs once. To run it for each, set `resource` to the record\'s `eventSourceARN` or `topic`; to keep this, set `resource: () => ""`.',
      );
    },
  };
}
