// What SQS and SNS both ask of a message to a FIFO destination, and both say of it.
import { hash } from "node:crypto";
import type { Accepted } from "./command.ts";
import { demand, isGroupId, type Members, type Rule } from "./rules.ts";

export function isFifo(destination: string): boolean {
  return destination.endsWith(".fifo");
}

/** The rules for the members that only such a message may have, or may not. */
export function fifoRules(destination: string, members: Members): Record<string, Rule> {
  if (!isFifo(destination)) return {};
  demand(members.MessageGroupId !== undefined, "a FIFO destination needs a MessageGroupId");
  return { MessageDeduplicationId: isGroupId, DelaySeconds: () => false };
}

/** Made up, like the id that it comes from. */
export function sequenceNumberOf({ destination, id }: Accepted): string | undefined {
  return isFifo(destination) ? `${BigInt(`0x1${hash("md5", id).slice(0, 16)}`)}` : undefined;
}
