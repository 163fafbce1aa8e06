// What queues, a stream and webhooks carry. Whatever ran out of retries has been redriven by the end.
import { createHmac } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { MOST_SKEW_MS, WEBHOOK_MASTER_SECRET } from "../rules.ts";
import { groups, puts } from "./history.ts";

/** A late request, and a freeze before it. */
const OLDEST_SIGNATURE_MS = 180_000;

export function* entriesInOrder({ writes, produced, deadLetters }) {
  const made = writes.flatMap((write) => puts(write, ["Entries"]).map(({ item }) => ({ ...write, ...item })));
  for (const consumer of ["FifoConsumer", "KinesisConsumer"]) {
    const entries = groups(made, ({ operation, group, position }) => operation === consumer && `${group} ${position}`);
    const entriesOf = ({ data }) => entries.get(`${data.group} ${data.position}`) ?? [];
    const givenUp = groups(deadLetters, ({ functionName, body }) => functionName === consumer && JSON.parse(body).id);
    for (const inGroup of groups(produced, ({ data }) => data.group).values()) {
      for (const [at, event] of inGroup.entries()) {
        const found = entriesOf(event);
        if (found.length !== 1)
          yield [`${consumer} made ${found.length} entries of ${event.id}.`, ...found.map(({ attempt }) => attempt)];
        if (!found.length) continue;
        const [{ order, attempt }] = found;
        const isBehindIt = (earlier) =>
          [...entriesOf(earlier), ...(givenUp.get(earlier.id) ?? [])].some((one) => one.order < order);
        const overtaken = inGroup.slice(0, at).find((earlier) => !isBehindIt(earlier));
        if (overtaken) yield [`${consumer} took ${event.id} before ${overtaken.id}.`, attempt];
      }
    }
  }
}

export function* webhooksArrive({ webhooks, subscribers }, { outbox }) {
  const stored = new Map(
    outbox.filter(({ destination }) => !destination).map(({ pk, event }) => [pk, JSON.parse(event)]),
  );
  const arrived = new Set();
  for (const { attempt, tenant, headers, body, dateMs } of webhooks) {
    const { "webhook-id": id, "webhook-timestamp": seconds, "webhook-signature": signature } = headers;
    arrived.add(id);
    const secret = createHmac("sha256", WEBHOOK_MASTER_SECRET).update(`1 ${tenant}`).digest();
    const expected = createHmac("sha256", secret).update(`${id}.${seconds}.${body}`).digest("base64");
    const ageMs = dateMs - seconds * 1000;
    if (signature !== `v1,${expected}` || ageMs < -MOST_SKEW_MS || ageMs > OLDEST_SIGNATURE_MS)
      yield [`The webhook of ${id} has no fresh signature of its tenant's.`, attempt];
    if (stored.get(id)?.tenant !== tenant || !isDeepStrictEqual(JSON.parse(body), stored.get(id)))
      yield [`The webhook of ${id} is no stored event of the tenant that got it.`, attempt];
  }
  for (const { id, tenant } of stored.values())
    if (subscribers.includes(tenant) && !arrived.has(id)) yield [`The webhook of ${id} never arrived.`];
}
