import { idempotent } from "lambda-idempotency-kit";
import { resumer } from "lambda-idempotency-kit/resume";
import { crashAtEveryStep } from "lambda-idempotency-kit/testing";
import { expect, test, vi } from "vitest";
import { setUpWallet } from "./wallet.ts";

const quiet = { observe() {} };

function crashTestOf(wallet, endings = new Set()) {
  return {
    handler: wallet.handler,
    event: wallet.request,
    async check({ key, abandoned, response }) {
      const charges = wallet.charges.filter((charge) => charge.key === key).length;
      const { credits = 0 } = (await wallet.account(key)) ?? {};
      expect({ charges, credits }).toEqual(abandoned ? { charges: 0, credits: 0 } : { charges: 1, credits: 1 });
      endings.add(`${response.statusCode}${abandoned ? " abandoned" : ""}`);
    },
  };
}

test("with a resumer, each fault that leaves a step begun is tried again with a client that never returns", async () => {
  const wallet = await setUpWallet();
  const endings = new Set();
  const report = await crashAtEveryStep({ ...crashTestOf(wallet, endings), resumer: resumer([wallet.handler], quiet) });
  expect(report).toEqual({ calls: expect.any(Array), runs: 4 * 4 + 6 });
  expect(endings).toEqual(new Set(["201", "410 abandoned"]));
});

test("a handler that cannot finish without its client's token fails, with a timeline", async () => {
  const wallet = await setUpWallet({
    before: (event) => (event.requestContext.authorizer.jwt ? undefined : { statusCode: 401 }),
  });
  await expect(crashAtEveryStep({ ...crashTestOf(wallet), resumer: resumer([wallet.handler], quiet) })).rejects.toThrow(
    /dies after call 2, UpdateItem \S+, and the client never returns.*resumer +returns .*"stuck":1.*did not finish/s,
  );
});

test("without a resumer, it says which runs would stay unfinished", async () => {
  const wallet = await setUpWallet();
  const warn = vi.spyOn(console, "warn").mockImplementation(() => {});
  const handler = idempotent(wallet.topUp, { ...wallet.options, resumable: false });
  const { unfinished } = await crashAtEveryStep({ ...crashTestOf(wallet), handler });
  expect(unfinished.map((fault) => fault.split(",")[0])).toEqual([
    "dies after call 2",
    "freezes after call 2",
    "dies before call 3",
    "dies after call 3",
    "freezes after call 3",
    "dies before call 4",
  ]);
  expect(warn).toHaveBeenCalledExactlyOnceWith(expect.stringContaining(unfinished[0]));
  warn.mockRestore();
});
