/** A call that is about to leave the process. */
export interface OutsideCall {
  /** Such as `Query on orders` or `POST to api.example.com`. Never a path or a body, which may hold secrets. */
  name: string;
  isRead: boolean;
  /** It changes nothing, and its answer cannot depend on a pending write: an abandoned run may still make it. */
  isHarmless?: boolean;
  /** Why capture cannot keep the call, and the cure, where there is more to say than the usual. */
  why?: string;
  /** Takes the place of `name` and `why`. */
  reason?: string;
}

/** How AWS names the operations that change nothing. */
const AWS_READ =
  /^((Admin|Batch|Transact)?(Get|List|Describe)|Head|Query|Scan|Search|Lookup|Select|Decrypt|Encrypt|GenerateDataKey)([A-Z]|$)/;

export function isAwsRead(operation: string): boolean {
  return AWS_READ.test(operation);
}

/** `target` is the `X-Amz-Target` header, which only a client that `awsSdk()` has not reached still brings here. */
export function httpCall(method: string, host: string, target?: string): OutsideCall {
  const operation = target?.split(".").at(-1);
  // A CONNECT only opens a tunnel. The request inside it comes here too.
  if (!operation) return { name: `${method} to ${host}`, isRead: /^(GET|HEAD|CONNECT)$/.test(method) };
  const call = { name: `${operation} to ${host}`, isRead: isAwsRead(operation) };
  if (call.isRead) return call;
  return { ...call, why: "comes from SDK v2 or another copy of v3. Use v3, and pass its client to `awsSdk(client)`." };
}

export function reasonFor({ name, isRead, why, reason }: OutsideCall): string {
  const usual = isRead
    ? "reads while writes are pending, and one of them may be a lock. Read before writing, or inside `uncaptured`."
    : "cannot join the transaction. Guard it with `once.step`, or wrap it in `uncaptured` if it is safe to repeat.";
  return reason ?? `${name} ${why ?? usual}`;
}
