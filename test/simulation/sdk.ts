// The AWS SDK keeps its serialisers, its retries and its errors. The rest of it costs more, and shows nothing.
import { Agent, request as httpRequest } from "node:http";
import timers from "node:timers";
import timerPromises from "node:timers/promises";
import { $Command, DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { shared } from "../../lib/watch/context.ts";

/** DynamoDB Local wants the shape of a signature, and capture reads the key and the region from it. */
const AUTHORIZATION =
  "AWS4-HMAC-SHA256 Credential=local/21000101/us-east-1/dynamodb/aws4_request, SignedHeaders=host, Signature=0";
const SKIPPED = "getUserAgent contentLength hostHeader recursionDetection httpAuthScheme httpSigning queueUrl".split(
  " ",
);
const baseClient = Object.getPrototypeOf(DynamoDBClient.prototype);
const agent = new Agent({ keepAlive: true, timeout: 5000 });
/** Node keeps a timeout's signal while it has a listener, so a call that is never answered would keep its whole round. */
const unanswered = new Set();

function sign(next) {
  return (args) => {
    args.request.headers.authorization = AUTHORIZATION;
    return next(args);
  };
}

/** Hands the SDK calls of invocations straight to the world. */
export function shortenSdk(patches, world, { config }) {
  patches.replace(
    baseClient,
    "send",
    (real) =>
      function send(...args) {
        const stack = this.middlewareStack;
        // Only a client's first call finds this one.
        if (world.actor && stack.remove("loggerMiddleware")) {
          for (const name of SKIPPED) stack.remove(`${name}Middleware`);
          stack.remove("addPowertoolsToUserAgent");
          stack.add(sign, { step: "build" });
        }
        return real.apply(this, args);
      },
  );
  // Capture wraps `send` once in a process, with the code of one copy of the kit. Its wrapper goes with ours.
  patches.onRestore(() => {
    shared().patched.delete(baseClient);
    shared().runs.clear();
    for (const forget of unanswered) forget();
  });
  patches.replace(
    $Command.prototype,
    "resolveMiddlewareWithContext",
    (real) =>
      function resolve(stack, client, options, command) {
        if (!world.actor) return real.call(this, stack, client, options, command);
        const url = new URL(process.env[`AWS_ENDPOINT_URL_${client.serviceId.toUpperCase().replace(" ", "_")}`]);
        // A command's first plugin finds its endpoint.
        const middlewareFn = (...args) => command.middlewareFn.apply(this, args).slice(1);
        return real.call(this, stack, client, options, {
          ...command,
          middlewareFn,
          additionalContext: { endpointV2: { url } },
        });
      },
  );
  patches.replace(
    Object.getPrototypeOf(config.requestHandler),
    "handle",
    (real) =>
      async function handle(request, options) {
        const { actor } = world;
        if (!actor) return real.call(this, request, options);
        return ask(actor, request, options?.abortSignal, (await this.configProvider).requestTimeout);
      },
  );
}

function ask(actor, { method, protocol, hostname, port, path, headers, body }, signal, timeoutMs) {
  const url = new URL(`${protocol}//${hostname}:${port ?? ""}${path}`);
  return new Promise((resolve, reject) => {
    const abort = () => end(reject, Object.assign(new Error("Request aborted"), { name: "AbortError" }));
    // The SDK's own transport gives a reset connection this name too.
    const fail = (error) => end(reject, Object.assign(error, { name: "TimeoutError" }));
    const cancelTimeout = timeoutMs && actor.after(timeoutMs, () => fail(new Error("Request timed out")));
    function forget() {
      signal?.removeEventListener("abort", abort);
      unanswered.delete(forget);
    }
    function end(settle, value) {
      cancelTimeout?.();
      forget();
      settle(value);
    }
    if (signal?.aborted) return abort();
    signal?.addEventListener("abort", abort);
    unanswered.add(forget);
    const call = {
      method,
      url,
      headers,
      body: Buffer.from(typeof body === "string" ? body : new Uint8Array(body)),
      send: () => send(call),
    };
    actor
      .answer(call)
      .then(({ status, ...reply }) => end(resolve, { response: { statusCode: status, ...reply } }), fail);
  });
}

/** Only the simulation's DynamoDB service calls this, for the origin of DynamoDB Local. */
function send({ method, url, headers, body }) {
  return new Promise((resolve, reject) => {
    const { authorization, "content-type": type, "x-amz-target": target } = headers;
    const few = { authorization, "content-type": type, "x-amz-target": target };
    httpRequest({ host: url.hostname, port: url.port, method, headers: few, agent }, (response) => {
      const chunks = [];
      response.on("data", (chunk) => chunks.push(chunk)).on("error", reject);
      response.on("end", () => resolve({ status: response.statusCode, headers: {}, body: Buffer.concat(chunks) }));
    })
      .on("error", reject)
      .end(body);
  });
}

/** The clock would jump past an invocation that waits for a real turn of the event loop. */
export function virtualiseTurns(patches, world) {
  const later =
    (real) =>
    (task, ...args) =>
      world.actor ? setTimeout(task, 1, ...args) : real(task, ...args);
  for (const owner of [globalThis, timers]) patches.replace(owner, "setImmediate", later);
  patches.replace(timerPromises, "setImmediate", (real) => (value) => {
    return world.actor ? timerPromises.setTimeout(1, value) : real(value);
  });
}
