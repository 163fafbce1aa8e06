import { randomBytes } from "node:crypto";
import { DeleteCommand, UpdateCommand } from "@aws-sdk/lib-dynamodb";
import { outboxSweeper } from "lambda-idempotency-kit/outbox";
import { describe, expect, test } from "vitest";
import { passTime, post } from "../support/kit.ts";
import { setUpOperator } from "../support/operator.ts";

const { command, json, order, uncredited, protect, local, options, recordsFor, eventsFor } = await setUpOperator();
const remove = (TableName, pk) => local.client.send(new DeleteCommand({ TableName, Key: { pk } }));

describe("one term", () => {
  test("a key, an order's id, its Location, its event's id and the record's id all find the record", async () => {
    const id = await order("found");
    const [[{ pk }], [event]] = await Promise.all([recordsFor("found"), eventsFor("found")]);
    for (const term of ["found", id, `/orders/${id}`, event.id, `--record=${pk}`]) {
      expect(await json("inspect", term)).toMatchObject({
        code: 0,
        records: [{ record: pk, key: "found", tenant: "acme", state: "completed", response: { statusCode: 201 } }],
      });
    }
    for (const part of ["foun", id.slice(0, 8), id.slice(-8)]) expect((await json("inspect", part)).code).toBe(3);
  });

  test("what a provider knows finds the request: the step's key, or a whole value in the step's result", async () => {
    const charge = { data: [{ id: "ch_3Nq", number: 8812345 }], receipt: "https://pay.example/r/re_77" };
    const { stepKeys, send } = await uncredited("provider", { charge });
    const terms = [stepKeys[0], `${stepKeys[0]}-capture`, "ch_3Nq", "8812345", "re_77"];
    for (const state of ["released", "completed"]) {
      for (const term of terms)
        expect((await json("inspect", term)).records).toMatchObject([{ key: "provider", state }]);
      await send();
    }
    for (const part of ["ch_3", "receipt", "88123"]) expect((await json("inspect", part)).code).toBe(3);
  });

  test("a tenant alone shows its unfinished requests, then its newest, and says how many it left out", async () => {
    const tenant = () => "jwt|https://issuer.example|auth0|ani";
    await uncredited("ani-1", { tenant });
    await order("ani-2", { tenant });
    await order("ani-3", { tenant });
    await order("dani", { tenant: () => "jwt|https://issuer.example|auth0|dani" });
    const keysOf = async (...args) => (await json("inspect", ...args)).records.map(({ key }) => key);
    expect(await keysOf("--tenant", tenant())).toEqual(["ani-1", "ani-3", "ani-2"]);
    expect(await keysOf("--tenant", "auth0|ani")).toEqual(["ani-1", "ani-3", "ani-2"]);
    expect(await keysOf("--tenant", "ani")).toEqual([]);
    expect(await keysOf("--tenant", tenant(), "--until", "1h")).toEqual([]);
    expect(await json("inspect", "--tenant", tenant(), "--limit", "1")).toMatchObject({ leftOut: 2, records: [{}] });
    expect((await command(["inspect", "--tenant", tenant(), "--limit", "1"])).out).toContain("2 more match");
  });

  test("a scan says what it cost, and a full scope needs none", async () => {
    await order("cost");
    expect((await command(["inspect", "cost"])).err).toMatch(/Scanned all of .*: [1-9]\d* items?, [\d.]+ read units/);
    const direct = await command(["inspect", "cost", "--tenant", "acme", "--operation", "orders.create"]);
    expect(direct).toMatchObject({ code: 0, err: "" });
  });

  test("the timeline tells attempts, steps, expiry and whether events were sent, and shows no content", async () => {
    const handler = protect(async (_event, { idempotency: once }) => {
      await once.step("charge", { run: () => "secret result", recover: () => "unknown" });
      if (once.attempt === 1) throw new RangeError("secret message");
      once.emit("paid", "secret data");
      return { statusCode: 201, body: "secret body" };
    });
    await expect(post(handler, { key: "story" })).rejects.toThrow();
    await post(handler, { key: "story" });
    expect((await command(["inspect", "story"])).out).toMatch(/"paid" {2}not sent yet/);
    await outboxSweeper({ client: options.client, outboxTable: options.outboxTable, sink() {}, minAgeSeconds: 0 })();

    const { out } = await command(["inspect", "story"]);
    const [{ fingerprint, expiresAt }] = await recordsFor("story");
    expect(out).toMatch(
      /1 reserved.*1 began a step.*1 finished.*1 released the key: "RangeError".*2 took.*2 committed/s,
    );
    expect(out).toMatch(/"charge" done, 1 call.*"paid" {2}sent at/s);
    expect(out).toContain(fingerprint);
    expect(out).toContain(new Date(expiresAt * 1000).toISOString());
    expect(out + (await command(["inspect", "story", "--json"])).out).not.toContain("secret");
    expect((await command(["inspect", "story"], { OUTBOX_TABLE: undefined })).out).toContain("pass --outbox-table");
  });

  test("a key of two tenants shows both, until one is named", async () => {
    await order("shared");
    await order("shared", { tenant: () => "other" });
    expect((await json("inspect", "shared")).records).toHaveLength(2);
    expect((await json("inspect", "shared", "--tenant", "other")).records).toMatchObject([{ tenant: "other" }]);
  });

  test("the parts of a large response are no records, and its status is still read", async () => {
    const large = protect(() => ({ statusCode: 202, body: randomBytes(450_000).toString("base64") }));
    await post(large, { key: "large" });
    const [{ pk, generation }] = await recordsFor("large");
    expect((await json("inspect", "large")).records).toMatchObject([{ response: { statusCode: 202 } }]);
    expect((await json("inspect", `--record=${pk}#${generation}#0`)).code).toBe(3);
    expect((await json("stuck", "--tenant", "acme")).code).toBe(0);
  });

  test("once the record is gone, the order's event still gives its key", async () => {
    const id = await order("forgotten");
    await remove(local.table, (await recordsFor("forgotten"))[0].pk);
    const { code, out } = await command(["inspect", id]);
    expect(code).toBe(3);
    expect(out).toContain('emitted under key "forgotten"');
    expect(out).toContain(`idempotency.made like "${id}"`);
  });

  test("a user's text cannot steer the terminal or leave a log query's literal", async () => {
    const [key, tenant] = ['-k" or 1=1 \\/ \u202e', "\u001b[2J\u009b\nState  forged\u{e0041}"];
    await order(key, { tenant: () => tenant, key: () => key });
    const [text, asJson] = [await command(["inspect", "--", key]), await command(["inspect", "--json", "--", key])];
    for (const { out } of [text, asJson]) expect(out).not.toMatch(/[^\n -~]|^\s*State {2}forged/m);
    const { records, logQuery } = JSON.parse(asJson.out);
    expect(records).toMatchObject([{ key, tenant }]);
    const [, pattern] = logQuery.match(/filter idempotency\.key like \/([^/"\\]+)\/ \| sort/);
    expect(key).toMatch(new RegExp(pattern));
  });

  test("a newer record is refused", async () => {
    await order("newer");
    const Key = { pk: (await recordsFor("newer"))[0].pk };
    await local.client.send(
      new UpdateCommand({ TableName: local.table, Key, AttributeUpdates: { format: { Value: 2 } } }),
    );
    expect(await json("inspect", "newer")).toMatchObject({ code: 4, error: expect.stringContaining("Upgrade") });
    await remove(local.table, Key.pk);
  });
});

describe("why was this made twice?", () => {
  /** In order: same key, payload differed, one commit, where, key expired. */
  async function answers(first, second) {
    const report = await json("inspect", first, second);
    const given = Object.values(report.answers).map(({ answer }) => answer);
    expect(report.logQuery !== null).toBe(given.includes("unknown"));
    return given.join(" ");
  }

  test("the client made a new key for its retry", async () => {
    expect(await answers(await order("try-1"), await order("try-2"))).toBe("no no no api no");
  });

  test("a customer was charged twice, and the provider gives the two charges' ids", async () => {
    for (const key of ["pay-1", "pay-2"]) await (await uncredited(key)).send();
    expect(await answers("ch_pay-1", "ch_pay-2")).toBe("no no no api no");
  });

  test("they were two different orders", async () => {
    expect(await answers(await order("a"), await order("b", { body: { a: 2 } }))).toBe("no yes no api no");
  });

  test("the retry came as another tenant", async () => {
    const ids = [await order("moved"), await order("moved", { tenant: () => "acme-2" })];
    expect(await answers(...ids)).toBe("yes no no api no");
    expect((await command(["inspect", ...ids])).out).toContain("under another tenant");
  });

  test("the key had expired", async () => {
    const first = await order("late");
    passTime(25 * 3_600_000);
    const second = await order("late");
    expect(await answers(first, second)).toBe("yes unknown no api yes");
    expect(await answers(second, first)).toBe("yes unknown no api yes");

    await remove(local.outboxTable, (await eventsFor("late")).find(({ subject }) => subject === first).id);
    expect(await answers(first, second)).toBe("unknown unknown unknown unknown unknown");
    expect((await json("inspect", first, second)).logQuery).toContain('idempotency.key = "late"');
  });

  test("both records are gone, and the events of one key are a day apart", async () => {
    const first = await order("long-ago");
    passTime(25 * 3_600_000);
    const second = await order("long-ago");
    await remove(local.table, (await recordsFor("long-ago"))[0].pk);
    expect(await answers(first, second)).toBe("yes unknown no api unknown");
  });

  test("the client sent no key", async () => {
    const ids = [await order("", { required: false }), await order("", { required: false })];
    expect(await answers(...ids)).toBe("no no no api no");
    expect((await command(["inspect", ...ids])).out).toContain("No key was sent");
  });

  test("an event came again after its consumer's key had expired", async () => {
    await order("redriven");
    const [event] = await eventsFor("redriven");
    const ship = protect(
      (_event, { idempotency: once }) => {
        const id = once.id("shipment");
        once.emit("shipment.created", {});
        return id;
      },
      { operation: "ship", key: ({ id }) => id },
    );
    const first = await ship(event);
    // A message's key lives for 15 days.
    passTime(16 * 24 * 3_600_000);
    expect(await answers(first, await ship(event))).toBe("yes unknown no events yes");
  });

  test("a later event about an order is not taken for the one that made it", async () => {
    const cancel = protect((_event, { idempotency: once }) => once.emit("order.cancelled", {}), {
      operation: "orders.cancel",
      resource: () => "old-order",
    });
    await post(cancel, { key: "cancel" });
    expect(await answers("old-order", await order("recent"))).toBe("unknown unknown unknown unknown unknown");
  });

  test("one run of the handler made both", async () => {
    const both = protect((_event, { idempotency: once }) => ({
      statusCode: 201,
      body: `${once.id("a")} ${once.id("b")}`,
    }));
    expect(await answers(...(await post(both, { key: "both" })).body.split(" "))).toBe("yes no yes api no");
  });

  test("the order exists once, and its event was delivered twice", async () => {
    const id = await order("once");
    const [event] = await eventsFor("once");
    for (const name of [id, `/orders/${id}`, "once", event.id]) {
      expect(await answers(id, name), name).toBe("yes no yes events no");
    }
  });

  test("the events are not blamed when the handler ran twice, has not committed, or emitted none", async () => {
    const ids = [];
    const failsOnce = protect((_event, { idempotency: once }) => {
      ids.push(once.id("order"));
      once.emit("order.created", {});
      return { statusCode: once.attempt === 1 ? 500 : 201 };
    });
    await post(failsOnce, { key: "rerun" });
    expect(await answers("rerun", "rerun")).toBe("yes no no unknown no");
    await post(failsOnce, { key: "rerun" });
    expect(await answers(...ids)).toBe("yes no yes unknown no");
    await post(
      protect(() => ({ statusCode: 201 })),
      { key: "silent" },
    );
    expect(await answers("silent", "silent")).toBe("yes no yes unknown no");
  });

  test("the evidence names both operations, what the fingerprint left out, and an outbox that went unread", async () => {
    const fingerprint = () => null;
    const first = await order("v1", { fingerprint });
    const second = await order("v2", { fingerprint, body: { a: 2 }, operation: "orders.v2" });
    const { out, err } = await command(["inspect", first, second], { OUTBOX_TABLE: undefined });
    expect(out).toMatch(/fingerprint leaves out.*reached "orders.create" and "orders.v2"/s);
    expect(err).toContain("Events are not looked at");
  });

  test("two consumers acted on one event, or one consumer on the events of two requests", async () => {
    const ship = (event, operation) =>
      protect((_event, { idempotency: once }) => once.id("shipment"), {
        operation,
        key: ({ id }) => id,
      })(event);
    await Promise.all([order("ship-1"), order("ship-2")]);
    const [[one], [other]] = await Promise.all([eventsFor("ship-1"), eventsFor("ship-2")]);
    const first = await ship(one, "ship");
    expect(await answers(first, await ship(one, "ship-v2"))).toBe("yes no no events no");
    const second = await ship(other, "ship");
    expect(await answers(first, second)).toBe("no yes no api no");
    expect(await answers(one.id, other.id)).toBe("no no no api no");
    await remove(local.outboxTable, one.id);
    expect(await answers(first, second)).toBe("no yes no unknown no");
  });

  test("nothing is known of either", async () => {
    expect(await json("inspect", "x1", "x2")).toMatchObject({
      code: 3,
      logQuery: expect.stringContaining('like "x2"'),
    });
  });
});
