// Where the calls of AWS SDK v3 clients come to the kit: below every middleware and retry, serialised and signed.
import { Readable } from "node:stream";
import { sdkCall } from "./aws.ts";
import { isRejection, mayHaveArrived } from "./calls.ts";
import {
  type Context,
  currentContext,
  exempt,
  inContext,
  openRuns,
  patchOnce,
  shared,
  type WireRequest,
} from "./context.ts";
import { departure, mayBeWatched } from "./gate.ts";
import type { RawResult, SdkCall, SdkClient, SdkReply } from "./types.ts";

type Send = (this: SdkClient, ...args: unknown[]) => Promise<unknown> | undefined;
type Callback = (error: unknown, output?: unknown) => void;

interface GateListener {
  /** The call has been let go to its service. */
  onGate(): void;
  /** Capture has answered it instead. */
  onAnswered(reply: SdkReply): void;
}

/** Reaches every client of the SDK copy that `prototype` belongs to. Gives `false` if it is no client's. */
export function watchSdk(prototype: object | null): boolean {
  const base = baseClientOf(prototype);
  if (!base) return false;
  patchOnce(base, () => {
    const real = base.send;
    base.send = function send(...args) {
      if (!mayBeWatched()) return real.apply(this, args);
      const [command, options] = args;
      // With options, even empty ones, a client does not use the middleware chain that it has cached.
      const sent = sendWatched(real, this, command, typeof options === "object" && options ? options : {});
      const callback = args.slice(1).find((arg) => typeof arg === "function") as Callback | undefined;
      if (!callback) return sent;
      sent.then((output) => callback(null, output), callback).catch(() => {});
      return undefined;
    };
  });
  return true;
}

/** The last owner of `send` is the class that all clients extend. One nearer may be a test's mock. */
function baseClientOf(prototype: object | null): { send: Send } | undefined {
  let base: object | undefined;
  for (let owner = prototype; owner; owner = Object.getPrototypeOf(owner)) {
    if (Object.hasOwn(owner, "send")) base = owner;
  }
  return base as { send: Send } | undefined;
}

function sendWatched(
  real: Send,
  client: SdkClient,
  command: unknown,
  options: { abortSignal?: AbortSignal },
): Promise<unknown> {
  const context = currentContext();
  let onGate = (): void => {};
  const reachedGate = new Promise<void>((resolve) => {
    onGate = resolve;
  });
  let answer: SdkReply | undefined;
  function onAnswered(reply: SdkReply): void {
    answer = reply;
  }
  async function send(): Promise<unknown> {
    hideCredentialProvider(client);
    const gated = withGate(client, context, options.abortSignal, { onGate, onAnswered });
    const output = await real.call(gated, command, options);
    if (output) answer?.onOutput?.(output);
    return output;
  }
  const sent = send();
  // The handler gets a promise of its own, so that a rejection which it ignores is still reported.
  const finished = sent.then(onGate, onGate);
  for (const run of context?.run?.isOpen ? [context.run] : openRuns()) run.expect(reachedGate, finished);
  return sent.then((output) => output);
}

/** A provider refreshes in the middle of a call, and its own calls are not the handler's. */
function hideCredentialProvider({ config }: SdkClient): void {
  const provider = config.credentials;
  if (typeof provider !== "function" || shared().patched.has(provider)) return;
  config.credentials = Object.assign((...args: unknown[]) => exempt(() => provider(...args)), provider);
  // The SDK's setter may have wrapped it once more.
  shared().patched.add(config.credentials);
}

/** A stand-in for one call, so that neither the client nor the command is changed. */
function withGate(
  client: SdkClient,
  context: Context | undefined,
  signal: AbortSignal | undefined,
  listener: GateListener,
): SdkClient {
  type Arguments = Pick<SdkCall, "input" | "request">;
  const gate =
    (next: (args: Arguments) => Promise<RawResult>, names: { clientName: string; commandName: string }) =>
    (args: Arguments): Promise<RawResult> => {
      const operation = `${names.commandName}`.replace(/Command$/, "");
      const { input, request } = args;
      const call = { client, clientName: `${names.clientName}`, operation, input, request, signal };
      return passGate(call, context, listener, () => next(args));
    };
  const middlewareStack = client.middlewareStack.clone();
  middlewareStack.add(gate, { step: "deserialize", priority: "low" });
  return Object.create(client, { middlewareStack: { value: middlewareStack } });
}

/** Runs for each request on the wire. The SDK's resend of a put that landed fails its condition, and proves nothing. */
async function passGate(
  call: SdkCall,
  context: Context | undefined,
  { onGate, onAnswered }: GateListener,
  send: () => Promise<RawResult>,
): Promise<RawResult> {
  const outside = sdkCall(call);
  const answer = outside && (await context?.run?.answer(call));
  if (answer && "body" in answer) {
    onAnswered(answer);
    return { response: { ...answer, body: Readable.from([Buffer.from(answer.body)]) } };
  }

  // The SDK refuses an aborted call by itself, before anything is sent.
  const trip = outside && !call.signal?.aborted ? departure({ ...outside, ...answer }, context) : undefined;
  await trip?.askToLeave();
  onGate();
  const wireRequests: WireRequest[] = [];
  try {
    const result = await exempt(() => context?.run?.carry(call, send) ?? send(), wireRequests);
    trip?.end(!isRejection(trip.call, result.response?.statusCode ?? 0));
    emitInContext(result.response?.body, context);
    return result;
  } catch (error) {
    trip?.end(mayHaveArrived(wireRequests, error));
    throw error;
  }
}

/** A body's events come in the context of the call, which is exempt. Their listeners are the handler's code. */
function emitInContext(body: unknown, context: Context | undefined): void {
  const stream = body as Partial<Readable> | undefined;
  const emit = stream?.emit;
  if (emit) stream.emit = (...args: unknown[]) => inContext(context, () => Reflect.apply(emit, stream, args));
}
