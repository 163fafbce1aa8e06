import type { ForwardedSend } from "../../format/forwarded-send.ts";
import type { Members } from "./rules.ts";

export interface Message extends ForwardedSend {
  /** The handler's `Id` for an entry of a batch. */
  entryId?: string;
}

export interface Accepted extends Message {
  /** Of its outbox entry. The handler gets it as the message's id. */
  id: string;
}

/** One command of the SDK that sends messages. */
export interface SendCommand {
  /** Of the request and the reply. */
  protocol: { request: string; reply: string };
  /** The most bytes of all of a call's messages. */
  maxCallBytes: number;
  /** Throws `Unforwardable`. */
  messages(input: Members): Message[];
  /** The body of the service's reply. */
  reply(messages: Accepted[], requestId: string): string;
}
