// Signs and makes the sends that a record owes. It needs no SDK of the services, so any process that has the kit can.
import { setTimeout as sleep } from "node:timers/promises";
import type { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { usableMs, within } from "../../base/time.ts";
import type { Payment } from "../../format/debt.ts";
import type { OwedSend } from "../../format/record.ts";
import { signedHeaders } from "../../store/signature.ts";
import { exempt } from "../../watch/context.ts";
import { type EntryReply, errorCodeIn, WIRES } from "./wire.ts";

/** As the SDK does. */
const MOST_TRIES = 3;
const FIRST_PAUSE_MS = 50;
const TRY_WITHIN_MS = 5000;
/** The rest is for noting on the record what was sent. */
const SHARE_OF_TIME_LEFT = 1 / 2;
const MOST_REMEMBERED = 1000;
/** The service may take the very same send a moment later. */
const PASSING_CODE = /Throttl|LimitExceeded|OverLimit|Internal|Unavailable|Timeout|Expired|Skewed/i;

type Failure = NonNullable<Payment["failure"]>;
type Transport = DynamoDBClient["config"]["requestHandler"];
/** `position` is the message's place in the call that the handler made. */
type OnSent = (position: number, reply: EntryReply) => void;

/** By URL: the HTTP client with which the handler would have made a send, and so its proxy and its certificates. */
const transports = new Map<string, Transport>();
const listeners = new WeakMap<OwedSend, OnSent>();
const refusals = new Map<string, string>();

/** For a send that this process has kept from its handler. */
export function expectSend(send: OwedSend, transport: Transport, onSent: OnSent): void {
  if (transports.size >= MOST_REMEMBERED) transports.clear();
  transports.set(send.url, transport);
  listeners.set(send, onSent);
}

/** The code with which a destination has refused a send of this process for good, if it has. */
export function refusalBy(destination: string): string | undefined {
  return refusals.get(destination);
}

/**
 * Makes `sends` in order, with the credentials of the kit's client. Never rejects.
 * A failure that may pass stops the rest. A refusal keeps back only the sends to its own destination, since it may last for days.
 */
export async function pay(sends: OwedSend[], kit: DynamoDBClient, remainingMs: () => number): Promise<Payment> {
  const owed: OwedSend[] = [];
  let refusal: Failure | undefined;
  for (const [at, send] of sends.entries()) {
    if (owed.some(({ destinations }) => destinations.some((one) => send.destinations.includes(one)))) {
      owed.push(send);
      continue;
    }
    const unsent = await make(send, kit, remainingMs);
    if (!unsent) continue;
    const { rest, failure } = unsent;
    if (!failure.isForGood) return { owed: [...owed, rest, ...sends.slice(at + 1)], failure };
    if (refusals.size >= MOST_REMEMBERED) refusals.clear();
    for (const destination of send.destinations) refusals.set(destination, failure.code);
    owed.push(rest);
    refusal ??= failure;
  }
  return refusal ? { owed, failure: refusal } : { owed };
}

/** A batch can fail in part, and then only that part is sent again. */
async function make(
  send: OwedSend,
  kit: DynamoDBClient,
  remainingMs: () => number,
): Promise<{ rest: OwedSend; failure: Failure } | undefined> {
  let rest = send;
  let positions: number[] | undefined;
  for (let tries = 1; ; tries++) {
    const replies = await tryOnce(rest, kit, Math.min(TRY_WITHIN_MS, usableMs(remainingMs()) * SHARE_OF_TIME_LEFT));
    let failure = replies as Failure;
    if (Array.isArray(replies)) {
      const failed: number[] = [];
      for (const [at, reply] of replies.entries()) {
        if (reply?.MessageId || reply?.EventId) listeners.get(send)?.(positions?.[at] ?? at, reply);
        else failed.push(at);
      }
      if (!failed.length) return undefined;
      const failures = failed.map((at) => failureOf(replies[at]));
      failure = failures.find(({ isForGood }) => !isForGood) ?? (failures[0] as Failure);
      rest = { ...rest, body: WIRES[send.service].only(rest.body, failed) };
      positions = failed.map((at) => positions?.[at] ?? at);
    }
    if (failure.isForGood || tries === MOST_TRIES) return { rest, failure };
    await sleep(Math.random() * Math.min(FIRST_PAUSE_MS * 2 ** tries, remainingMs() / 10));
  }
}

async function tryOnce(
  send: OwedSend,
  kit: DynamoDBClient,
  limitMs: number,
): Promise<(EntryReply | undefined)[] | Failure> {
  try {
    const { status, text } = await within(limitMs, (signal) => exempt(() => post(send, kit, signal)));
    if (status === 200) return WIRES[send.service].replies(send.body, text);
    const code = errorCodeIn(text);
    // A 4xx without a code may be a proxy's.
    const isRefusal = status >= 400 && status < 500 && status !== 429 && code !== undefined;
    return { code: code ?? `status ${status}`, isForGood: isRefusal && !PASSING_CODE.test(code) };
  } catch (error) {
    const { code, name } = error as NodeJS.ErrnoException;
    return { code: typeof code === "string" ? code : `${name}`, isForGood: false };
  }
}

async function post(
  { service, region, url, headers: stored, body }: OwedSend,
  { config }: DynamoDBClient,
  abortSignal: AbortSignal,
): Promise<{ status: number; text: string }> {
  const { protocol, host, hostname, port, pathname: path } = new URL(url);
  const unsigned = { service, region, path, headers: { ...stored, host }, body };
  const headers = signedHeaders(unsigned, await config.credentials(), Date.now() + (config.systemClockOffset ?? 0));
  const request = {
    method: "POST",
    protocol,
    hostname,
    port: Number(port) || undefined,
    path,
    query: {},
    headers,
    body,
  };
  const { response } = await (transports.get(url) ?? config.requestHandler).handle(request, { abortSignal });
  const bytes = ArrayBuffer.isView(response.body) ? response.body : await config.streamCollector(response.body);
  return { status: response.statusCode, text: new TextDecoder().decode(bytes as Uint8Array) };
}

function failureOf({ Code, SenderFault, ErrorCode }: EntryReply = {}): Failure {
  const code = (Code ?? ErrorCode)?.slice(0, 100);
  if (!code) return { code: "a reply with no id", isForGood: false };
  const isOwnFault = ErrorCode !== undefined || `${SenderFault}` === "true";
  return { code, isForGood: isOwnFault && !PASSING_CODE.test(code) };
}
