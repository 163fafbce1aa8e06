import { httpCall } from "../calls.ts";
import { currentRun, patchOnce, uncaptured } from "../process.ts";

/**
 * The socket gate sees `fetch` too, but a pool that is full writes a queued request in the async context of
 * whichever request opened the connection. Here the caller is still known.
 */
export function gateFetch(): void {
  const real = globalThis.fetch;
  if (!real) return;
  patchOnce(globalThis, () => {
    globalThis.fetch = new Proxy(real, {
      apply(_real, self, args: Parameters<typeof fetch>) {
        const send = (): Promise<Response> => Reflect.apply(real, self, args);
        const run = currentRun();
        if (!run) return send();
        const [resource, options] = args;
        const { url = `${resource}`, method = "GET" } = Object(resource) as Partial<Request>;
        if (!/^\s*https?:/i.test(url) || !URL.canParse(url)) return send();
        const admitted = run.admit(httpCall(`${options?.method ?? method}`.toUpperCase(), new URL(url).host));
        if (!admitted) return uncaptured(send);
        // `fetch` reads its arguments at the call, and the handler may change them while this one waits.
        let request: Request;
        try {
          request = new Request(resource, options);
        } catch (error) {
          admitted.catch(() => {});
          return Promise.reject(error);
        }
        const rest = { ...options, headers: undefined, body: undefined };
        return admitted.then(() => uncaptured(() => real(request, rest)));
      },
    });
  });
}
