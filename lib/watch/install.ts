import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { watchFetch } from "./fetch.ts";
import { dropRejectionsOfStoppedRuns } from "./rejections.ts";
import { watchSdk } from "./sdk.ts";
import { watchSockets } from "./sockets.ts";
import { watchUnholdable } from "./unholdable.ts";

/** Patches every way out of the process. Each is patched once, however many handlers and copies of the kit ask. */
export function startWatching(): void {
  watchSdk(DynamoDBClient.prototype);
  watchFetch();
  watchSockets();
  watchUnholdable();
  dropRejectionsOfStoppedRuns();
}
