import { hash } from "node:crypto";
import { SEND_ATTRIBUTE, stampFor } from "../../base/stamp.ts";
import type { Accepted, Message } from "./command.ts";

const MOST_ATTRIBUTES = 10;

export function stampOf({ id, body }: Accepted): string {
  return stampFor(id, hash("md5", body));
}

/** An event has no attributes, and SNS takes none beside a `MessageStructure`. */
export function hasRoomForStamp({ action, parameters }: Message): boolean {
  const others = Object.keys(parameters.MessageAttributes ?? {}).filter((name) => name !== SEND_ATTRIBUTE);
  return action !== "events:PutEvents" && !parameters.MessageStructure && others.length < MOST_ATTRIBUTES;
}
