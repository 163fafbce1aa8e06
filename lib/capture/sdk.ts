// Where the calls of AWS SDK v3 clients come to the kit: below every middleware, serialised and signed.
import { Readable } from "node:stream";
import type { Untyped } from "../base/checks.ts";
import { errorName } from "../base/errors.ts";
import { isAwsRead, type OutsideCall } from "./calls.ts";
import type { CapturedRun } from "./captured-run.ts";
import { type Answer, answerGet, answerWrite } from "./dynamodb/answer.ts";
import { isWrite, shortName } from "./dynamodb/requests.ts";
import { answerSend } from "./forwarding.ts";
import { type SdkCall, type SdkClient, sharesEndpoint, sharesIdentity } from "./identity.ts";
import { admitAll, currentRun, openRuns, patchOnce, shared, uncaptured } from "./process.ts";

/** A handler may call a credential provider itself. */
const FETCHES_CREDENTIALS = /^(AssumeRole\w*|GetRoleCredentials|GetCredentialsForIdentity)$/;
const LATE = "comes from code that an earlier request started. Await the call there, or start it inside `uncaptured`.";

/** Reaches every client of the SDK copy that `prototype` belongs to. Gives `false` if it is no client's. */
export function interceptSdk(prototype: object | null): boolean {
  let base: Untyped;
  // The last owner of `send` is the class that all clients extend. One nearer may be a test's mock.
  for (let owner = prototype; owner; owner = Object.getPrototypeOf(owner)) {
    if (Object.hasOwn(owner, "send")) base = owner;
  }
  if (!base) return false;
  patchOnce(base, () => {
    const real = base.send;
    base.send = function send(this: SdkClient, ...args: Untyped[]): unknown {
      const captured = currentRun() as CapturedRun | undefined;
      if (!captured) return real.apply(this, args);
      const [command, options] = args;
      // With options, even empty ones, a client does not use the middleware chain that it has cached.
      const given = (typeof options === "object" && options) || {};
      const sent = captured.track(async (passed) => {
        hideCredentialProvider(this);
        return real.call(intercepted(this, captured, given.abortSignal, passed), command, given);
      });
      const callback = args.slice(1).find((arg) => typeof arg === "function");
      if (!callback) return sent;
      return void sent.then((output) => callback(null, output), callback).catch(() => {});
    };
  });
  return true;
}

/** A provider refreshes in the middle of a call, and its own calls are not the handler's. */
function hideCredentialProvider({ config }: SdkClient): void {
  const provider = config.credentials;
  if (typeof provider !== "function" || shared().patched.has(provider)) return;
  config.credentials = Object.assign((...args: unknown[]) => uncaptured(() => provider(...args)), provider);
  // The SDK's setter may have wrapped it once more.
  shared().patched.add(config.credentials);
}

/** A stand-in for one call, so that neither the client nor the command is changed. */
function intercepted(
  client: SdkClient,
  captured: CapturedRun,
  signal: AbortSignal | undefined,
  passed: () => void,
): SdkClient {
  const middlewareStack = client.middlewareStack.clone();
  const isLate = captured.hasEnded && !captured.isCapturing;
  const middleware = (next: Untyped, context: Untyped) => async (args: Untyped) => {
    const { clientName, commandName } = context;
    const operation = `${commandName}`.replace(/Command$/, "");
    const call: SdkCall = { client, clientName, commandName, input: args.input, request: args.request, signal };
    if (!FETCHES_CREDENTIALS.test(operation)) {
      const answered = captured.isCapturing ? await answer(captured, operation, call).catch(unreadable) : {};
      if ("body" in answered) return { response: { ...answered, body: Readable.from([Buffer.from(answered.body)]) } };
      const outside = { ...outsideCall(operation, call), ...answered };
      // The SDK refuses an aborted call by itself, before anything is sent.
      if (!signal?.aborted) await captured.admit(outside);
      // A queue's loop keeps the context of the request that started it: any running request may be behind its write.
      if (isLate && !outside.isRead) await admitAll({ ...outside, why: LATE }, undefined, openRuns());
    }
    passed();
    const result = await uncaptured(() => next(args));
    emitInRun(result.response?.body, captured);
    return result;
  };
  middlewareStack.add(middleware, { step: "deserialize", priority: "low" });
  return Object.create(client, { middlewareStack: { value: middlewareStack } });
}

/** A body's events come in the context of the call, which is uncaptured. Their listeners are the handler's code. */
function emitInRun(body: Untyped, captured: CapturedRun): void {
  const emit = body?.emit;
  if (emit) body.emit = (...args: unknown[]) => shared().context.run(captured, () => emit.apply(body, args));
}

async function answer(captured: CapturedRun, operation: string, call: SdkCall): Promise<Answer> {
  if (call.clientName !== "DynamoDBClient") return answerSend(captured, call);
  if (/^(Batch)?Execute/.test(operation))
    return { why: "is PartiQL, which capture does not read. Use the item calls." };
  const isReadBack = operation === "GetItem" && captured.pending.length > 0;
  if (!isWrite(operation) && !isReadBack) return {};
  if (!(await sharesIdentity(captured.client, call.request)) || !(await sharesEndpoint(captured.client, call.client))) {
    return { why: "has another region, endpoint or credentials than the kit. Give the kit that client, as `client`." };
  }
  if (call.input.ClientRequestToken !== undefined) {
    return { why: "has a ClientRequestToken, which only DynamoDB can honour. Remove it: the key does that job." };
  }
  const { body } = call.request;
  const wire = JSON.parse(typeof body === "string" ? body : new TextDecoder().decode(body));
  // Another key's reservation protects nothing until others can see it.
  if (Object.keys(wire.Item ?? {}).some((name) => name.endsWith("leaseEndsAtMs"))) {
    return { why: "reserves the key of a protected function inside this one. Call that inside `uncaptured`." };
  }
  return isReadBack ? answerGet(captured, wire, call.signal) : answerWrite(captured, operation, wire, call.signal);
}

/** The kit's own trouble with a call, such as a protocol other than JSON, must never become the call's error. */
function unreadable(error: unknown): Answer {
  return { why: `could not be read by capture (${errorName(error)}). Stage the write with \`once\`.` };
}

function outsideCall(operation: string, { clientName, input }: SdkCall): OutsideCall {
  const on = input?.TableName ? shortName(input.TableName) : `${clientName}`.replace(/Client$/, "");
  const isRead = isAwsRead(operation);
  return { name: `${operation} on ${on}`, isRead, isHarmless: isRead && clientName !== "DynamoDBClient" };
}
