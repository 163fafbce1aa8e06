// The bodies of sends and of their replies, as they are on the wire. A send has one entry for each message.

import { SEND_ATTRIBUTE } from "../../base/stamp.ts";
import type { OwedSend } from "../../format/record.ts";

/** What a service says of one message: its `MessageId` or `EventId` and perhaps a `SequenceNumber`, or why it failed. */
export interface EntryReply {
  Id?: string;
  MessageId?: string;
  EventId?: string;
  SequenceNumber?: string;
  /** SQS and SNS. */
  Code?: string;
  SenderFault?: boolean | string;
  /** EventBridge. */
  ErrorCode?: string;
}

interface Wire {
  /** Gives each entry its attribute, in the place of one that the handler has copied from a message it got. */
  stamp(body: string, values: string[]): string;
  /** The body with only the entries at these positions. */
  only(body: string, positions: number[]): string;
  /** One for each entry of `body`, in its order. Throws if `reply` is not the service's. */
  replies(body: string, reply: string): (EntryReply | undefined)[];
}

function onlyJsonEntries(body: string, positions: number[]): string {
  const call = JSON.parse(body);
  return call.Entries ? JSON.stringify({ ...call, Entries: positions.map((at) => call.Entries[at]) }) : body;
}

const sqs: Wire = {
  stamp(body, values) {
    const call = JSON.parse(body);
    for (const [at, entry] of (call.Entries ?? [call]).entries()) {
      const attribute = { DataType: "String", StringValue: values[at] };
      entry.MessageAttributes = { ...entry.MessageAttributes, [SEND_ATTRIBUTE]: attribute };
    }
    return JSON.stringify(call);
  },
  only: onlyJsonEntries,
  replies(body, reply) {
    const entries: EntryReply[] | undefined = JSON.parse(body).Entries;
    const { Successful = [], Failed = [], ...single } = JSON.parse(reply);
    return entries?.map(({ Id }) => [...Successful, ...Failed].find((one) => one.Id === Id)) ?? [single];
  },
};

const events: Wire = {
  // An event has no attributes, and its `detail` is the handler's.
  stamp: (body) => body,
  only: onlyJsonEntries,
  replies(body, reply) {
    const { Entries } = JSON.parse(reply);
    return JSON.parse(body).Entries.map((_entry: unknown, at: number) => Entries[at]);
  },
};

const SNS_ENTRY = /^PublishBatchRequestEntries\.member\.(\d+)\./;
const snsEntry = (position: number): string => `PublishBatchRequestEntries.member.${position + 1}.`;

const sns: Wire = {
  stamp(body, values) {
    const form = new URLSearchParams(body);
    for (const [at, value] of values.entries()) {
      const attributes = `${form.get("Action") === "Publish" ? "" : snsEntry(at)}MessageAttributes`;
      // This is how the SDK writes an empty map.
      form.delete(attributes);
      let place = 1;
      while (![null, SEND_ATTRIBUTE].includes(form.get(`${attributes}.entry.${place}.Name`))) place++;
      const entry = `${attributes}.entry.${place}`;
      form.set(`${entry}.Name`, SEND_ATTRIBUTE);
      form.set(`${entry}.Value.DataType`, "String");
      form.set(`${entry}.Value.StringValue`, value);
      form.delete(`${entry}.Value.BinaryValue`);
    }
    return formText(form);
  },
  only(body, positions) {
    const kept = new URLSearchParams();
    for (const [name, value] of new URLSearchParams(body)) {
      const member = SNS_ENTRY.exec(name)?.[1];
      const position = positions.indexOf(Number(member) - 1);
      if (!member || position >= 0) kept.set(name.replace(SNS_ENTRY, snsEntry(position)), value);
    }
    return formText(kept);
  },
  replies(body, reply) {
    const form = new URLSearchParams(body);
    if (form.get("Action") === "Publish") return [leavesOf(reply)];
    const members = reply.split("<member>").slice(1).map(leavesOf);
    const replies: (EntryReply | undefined)[] = [];
    while (form.has(`${snsEntry(replies.length)}Id`)) {
      const id = form.get(`${snsEntry(replies.length)}Id`);
      replies.push(members.find(({ Id }) => Id === id));
    }
    return replies;
  },
};

export const WIRES: Record<OwedSend["service"], Wire> = { sqs, sns, events };

/** The code of an error, in JSON or in XML. Its message is left out, since it may quote the request. */
export function errorCodeIn(reply: string): string | undefined {
  return /(?:"__type"\s*:\s*"(?:[^"#]*#)?|<Code>)([\w.]{1,100})/.exec(reply)?.[1];
}

/** The SDK writes a space as `%20`. */
function formText(form: URLSearchParams): string {
  return `${form}`.replaceAll("+", "%20");
}

/** The elements that hold only text. Ids and codes need no unescaping. */
function leavesOf(xml: string): EntryReply {
  return Object.fromEntries([...xml.matchAll(/<(\w+)>([^<]*)<\/\1>/g)].map(([, name, text]) => [name, text]));
}
