import { randomUUID } from "node:crypto";
import { Hono } from "hono";
import { stream as honoStream, streamSSE as honoStreamSSE, streamText as honoStreamText } from "hono/streaming";
import { currentRequest } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { idempotency, stream, streamSSE, streamText } from "lambda-idempotency-kit/hono";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { setUpCapture } from "../capture/bed.ts";

const kit = await setUpCapture();
const order = () => ({ id: randomUUID(), key: currentRequest().key });

beforeEach(() => {
  const logged = vi.spyOn(console, "error").mockImplementation(() => {});
  return () => logged.mockRestore();
});

function route(handler, options = {}) {
  const key = randomUUID();
  const app = new Hono().post("/", idempotency({ ...kit.options, tenant: () => "alice", ...options }), handler);
  app.onError((error, c) => c.text(error.message, 500));
  async function send() {
    const response = await app.request("/", { method: "POST", body: "{}", headers: { "Idempotency-Key": key } });
    return { status: response.status, text: await response.text(), orders: (await kit.ordersFor(key)).length };
  }
  return send;
}

describe.each([
  ["stream", stream, honoStream],
  ["streamText", streamText, honoStreamText],
  ["streamSSE", streamSSE, honoStreamSSE],
])("%s", (_name, helper, honoHelper) => {
  describe.each([
    ["staged", () => currentRequest().put({ TableName: kit.ordersTable, Item: order() }), () => ({})],
    ["captured", () => kit.put(order()), () => ({ capture: awsSdk() })],
  ])("with %s writes", (_kind, write, options) => {
    async function failingOnce(out) {
      await write();
      await out.write("one ");
      if (currentRequest().attempt === 1) throw new Error("broken");
      await write();
      await out.write("two");
    }
    const withAndWithoutOnError = [[undefined], [(_error, out) => out.write("sorry")]];

    test.for(withAndWithoutOnError)(
      "commits none if it fails between two, and all on the retry (%#)",
      async ([onError]) => {
        const send = route((c) => helper(c, failingOnce, onError), options());
        expect(await send()).toEqual({ status: 500, text: "broken", orders: 0 });
        const whole = { status: 200, text: "one two", orders: 2 };
        expect([await send(), await send()]).toEqual([whole, whole]);
      },
    );

    test.for(withAndWithoutOnError)("commits none, and names the cure, if it is Hono's own (%#)", async ([onError]) => {
      const send = route((c) => honoHelper(c, failingOnce, onError), options());
      expect(await send()).toEqual({
        status: 500,
        text: expect.stringContaining("lambda-idempotency-kit/hono"),
        orders: 0,
      });
    });
  });

  test.for([
    ["before it returns a promise", () => JSON.parse("{")],
    ["with no error", () => Promise.reject()],
    [
      "after it has closed the stream",
      (out) =>
        out
          .close()
          .then(() => out.sleep(20))
          .then(() => JSON.parse("{")),
    ],
  ])("commits nothing if the callback fails %s", async ([, callback]) => {
    const send = route((c) => {
      currentRequest().put({ TableName: kit.ordersTable, Item: order() });
      return helper(c, callback, async () => {});
    });
    expect(await send()).toMatchObject({ status: 500, orders: 0 });
  });

  test("Hono's own works in a request that has no writes to commit", async () => {
    const send = route((c) => honoHelper(c, (out) => out.write(randomUUID())));
    const first = await send();
    expect([first.status, await send()]).toEqual([200, first]);
  });

  test("the kit's works in a route that is not protected", async () => {
    const app = new Hono().get("/", (c) => helper(c, (out) => out.write("one")));
    expect(await (await app.request("/")).text()).toBe("one");
  });
});
