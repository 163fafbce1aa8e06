import { storedAttributes } from "./attributes.ts";
import type { Accepted, Message, SendCommand } from "./command.ts";
import { fifoRules, sequenceNumberOf } from "./fifo.ts";
import { checkMembers, demand, isGroupId, isText, type Members, matching, namedEntriesOf, parsed } from "./rules.ts";

const SNS = { protocol: { request: "application/x-www-form-urlencoded", reply: "text/xml" }, maxCallBytes: 262_144 };

/** SNS has rules of its own for what goes to a phone or a mobile app. */
const PLAIN_TRANSPORT = /^(default|email|email-json|https?|sqs|lambda|firehose)$/;
const JSON_STRING = /"[^"\\]*(?:\\.[^"\\]*)*"/g;

export const publish: SendCommand = {
  ...SNS,
  messages({ TopicArn, TargetArn, ...members }) {
    demand(TopicArn === undefined || TargetArn === undefined, "it has both a TopicArn and a TargetArn");
    return [message(TopicArn ?? TargetArn, members)];
  },
  reply: ([only], requestId) => xml("Publish", receipt(only as Accepted), requestId),
};

export const publishBatch: SendCommand = {
  ...SNS,
  messages({ TopicArn, PublishBatchRequestEntries: entries, ...others }) {
    checkMembers(others, {});
    return namedEntriesOf(entries).map(({ entryId, members }) => ({ entryId, ...message(TopicArn, members) }));
  },
  reply(messages, requestId) {
    // Neither id can hold a character that XML would need escaped.
    const sent = messages.map((message) => `<member><Id>${message.entryId}</Id>${receipt(message)}</member>`);
    return xml("PublishBatch", `<Failed/><Successful>${sent.join("")}</Successful>`, requestId);
  },
};

function message(destination: unknown, { Message: body, MessageAttributes, ...others }: Members): Message {
  demand(isText(destination) && /^arn:([^:]+:){4}[^:/]+$/.test(destination), "it does not go to a topic");
  demand(isText(body), "the service may refuse its Message");
  const attributes = storedAttributes(MessageAttributes, /^(String|String\.Array|Number|Binary)$/);
  for (const [name, { DataType, StringValue = "" }] of Object.entries(attributes ?? {})) {
    demand(DataType !== "String.Array" || isFlatArray(StringValue), `the service may refuse its attribute ${name}`);
  }
  checkMembers(others, {
    Subject: matching(/^(?! )[^\p{Cc}\u2028\u2029]{1,99}$/u),
    MessageGroupId: isGroupId,
    ...fifoRules(destination, others),
    MessageStructure: (structure) =>
      structure === "json" && !Object.keys(attributes ?? {}).length && isPerTransport(body),
  });
  return { action: "sns:Publish", destination, body, parameters: { ...others, MessageAttributes: attributes } };
}

function isFlatArray(json: string): boolean {
  const values = parsed(json);
  return Array.isArray(values) && values.every((value) => value === null || typeof value !== "object");
}

function isPerTransport(json: string): boolean {
  const texts = parsed(json) as Members | undefined;
  if (!isText(texts?.default)) return false;
  const members = Object.entries(texts);
  // SNS refuses a name that comes twice, which parsing hides.
  const hasRepeats = json.match(JSON_STRING)?.length !== members.length * 2;
  return !hasRepeats && members.every(([name, text]) => PLAIN_TRANSPORT.test(name) && typeof text === "string");
}

function receipt(message: Accepted): string {
  const number = sequenceNumberOf(message);
  return `<MessageId>${message.id}</MessageId>${number ? `<SequenceNumber>${number}</SequenceNumber>` : ""}`;
}

function xml(action: string, result: string, requestId: string): string {
  return (
    `<${action}Response xmlns="http://sns.amazonaws.com/doc/2010-03-31/"><${action}Result>${result}</${action}Result>` +
    `<ResponseMetadata><RequestId>${requestId}</RequestId></ResponseMetadata></${action}Response>`
  );
}
