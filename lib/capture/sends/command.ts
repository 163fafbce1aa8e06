import type { ForwardedSend } from "../../format/forwarded-send.ts";
import type { Members } from "./rules.ts";

export interface Message extends ForwardedSend {
  /** The handler's `Id` for an entry of a batch. */
  entryId?: string;
}

export interface Accepted extends Message {
  /** The handler gets it as the message's id. It is also in the stamp, and names the outbox entry if there is one. */
  id: string;
}

/** One command of the SDK that sends messages. */
export interface SendCommand {
  /** Of the request and the reply. */
  protocol: { request: string; reply: string };
  /** The most bytes of all of a call's messages. */
  maxCallBytes: number;
  /** Throws `CannotWait`. */
  messages(input: Members): Message[];
  /** The body of the service's reply. */
  reply(messages: Accepted[], requestId: string): string;
}
