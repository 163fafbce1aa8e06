// Handlers that write and call by themselves, by default, under `afterCrash: "hold"` or under capture.
import { OPERATIONS, OWN_TABLES, SPENDS_PER_WALLET } from "../rules.ts";
import { answeredIn, bodyOf, claims, completes, count, groups, puts, recordIn, sets } from "./history.ts";

const holds = ({ origin, attempt }) => OPERATIONS[origin.functionName]?.holdsIn?.(attempt.release);

export function* heldKeysWait({ writes }) {
  for (const ofRecord of groups(writes, (write) => recordIn(write)?.item.pk).values()) {
    let holder = null;
    for (const write of ofRecord) {
      const { attempt } = write;
      if (holder && attempt !== holder && attempt.functionName !== "Command")
        yield [`#${attempt.id} wrote to a key that #${holder.id} had not let go.`, attempt, holder];
      if (claims(write)) holder = holds(write) ? attempt : null;
      if (sets(write, "hold") && attempt.functionName !== "Command") holder = attempt;
      if (completes(write) || sets(write, "failed")) holder = null;
    }
  }
}

/** Its client is told the failure for as long as the key lives, unless an operator says otherwise. */
export function* failedKeysStay({ attempts, writes }) {
  for (const ofRecord of groups(writes, (write) => recordIn(write)?.item.pk).values()) {
    for (const [at, failure] of ofRecord.entries()) {
      if (!sets(failure, "errored")) continue;
      const next = ofRecord[at + 1];
      if (next && next.attempt.functionName !== "Command")
        yield [`#${next.attempt.id} wrote to a key that #${failure.attempt.id} had failed.`, next.attempt];
      const { scope, payload } = failure.origin.request ?? {};
      for (const retry of attempts.filter(({ request, response }) => response && scope && request?.scope === scope)) {
        const isWhileFailed = retry.began.order > failure.order && !(retry.ended.order > next?.order);
        if (!isWhileFailed || retry.request.payload !== payload) continue;
        // A fault kept these from reading the record.
        if (["idempotency_store_unavailable", "request_in_progress"].includes(bodyOf(retry).code)) continue;
        const { statusCode, headers } = retry.response;
        if (statusCode < 500 || !headers["Idempotent-Replayed"] || headers["Retry-After"])
          yield [`#${retry.id} was not told that #${failure.attempt.id} had failed.`, retry];
      }
    }
  }
}

/** Only `"hold"` takes a run that has sent nothing for one that changed something. */
export function* harmlessRunsAreRetried({ writes }) {
  for (const write of writes.filter((one) => sets(one, "errored"))) {
    const { attempt } = write;
    const mayHaveChanged = attempt.hasTriedOwnWrite || holds(write);
    if (!mayHaveChanged) yield [`#${attempt.id} failed its key, though it had changed nothing.`, attempt];
  }
}

export function* ownEffectsOnce({ attempts, writes, mails }) {
  const own = writes.filter(({ items }) => items.some(({ table }) => OWN_TABLES.includes(table)));
  const claimed = new Map(writes.filter(claims).map((write) => [write.attempt, write]));
  // Running again is what "rerun" asks for, and nothing else allows it.
  const mayRunAgain = (attempt) => holds(claimed.get(attempt)) === false;

  for (const effects of groups([...own, ...mails], ({ attempt }) => attempt.request.scope).values()) {
    const doers = [...new Set(effects.map(({ attempt }) => attempt))];
    const unclaimed = doers.find((attempt) => !claimed.has(attempt));
    if (unclaimed) {
      yield [`#${unclaimed.id} had an effect without its key.`, unclaimed];
      continue;
    }
    doers.sort((one, other) => claimed.get(one).order - claimed.get(other).order);
    for (const [at, attempt] of doers.slice(0, -1).entries()) {
      const next = doers[at + 1];
      if (!mayRunAgain(attempt)) yield [`#${next.id} did again what #${attempt.id} had done.`, next, attempt];
    }
  }
  for (const [attempt, sent] of groups(mails, (mail) => mail.attempt))
    if (sent.length > 1) yield [`#${attempt.id} sent ${sent.length} mails.`, attempt];
  for (const attempt of answeredIn(attempts)) {
    if (bodyOf(attempt).mail === "sent" && !mails.some(({ reference }) => reference === attempt.request.scope))
      yield [`#${attempt.id} was told of a mail that was never sent.`, attempt];
  }
}

export function* toldTheTruth({ attempts, writes, receiptsSent }, { Receipts, Wallets, outbox }) {
  const spends = new Map();
  for (const write of writes) {
    const { attempt, items } = write;
    const wallet = items.find(({ table }) => table === "Wallets")?.item.id;
    if (wallet) spends.set(wallet, (spends.get(wallet) ?? 0) + 1);
    if (!wallet || !recordIn(write)) continue;
    // Capture steps aside when a read of its own fails, and then commits what is pending with the mark.
    if (attempt.hadFaultInRead && sets(write, "hold") && !completes(write)) continue;
    const [receipt] = puts(write, ["Receipts"]);
    if (!completes(write) || !receipt || puts(write, ["outbox"]).length !== 1)
      yield [`#${attempt.id} did not commit its writes, its message and its response together.`, attempt];
    else if (receipt.item.number !== spends.get(wallet))
      yield [
        `#${attempt.id} was told that its spend was number ${receipt.item.number}, not ${spends.get(wallet)}.`,
        attempt,
      ];
  }
  for (const { id, spends: stored } of Wallets)
    if (stored !== spends.get(id) || stored > SPENDS_PER_WALLET) yield [`Wallet ${id} has ${stored} spends.`];

  const isSent = (id) => receiptsSent.some(({ receipt }) => receipt === id);
  for (const attempt of answeredIn(attempts)) {
    const { code, wallet, receipt, number } = bodyOf(attempt);
    if (code === "wallet_empty" && spends.get(wallet) !== SPENDS_PER_WALLET)
      yield [`#${attempt.id} was refused by a wallet that is not empty.`, attempt];
    const stored = receipt && Receipts.find(({ id }) => id === receipt);
    if (receipt && !(stored?.number === number && stored.reference === attempt.request.scope && isSent(receipt)))
      yield [`#${attempt.id} was told of a receipt that is not stored and sent.`, attempt];
  }
  for (const { body } of outbox.filter(({ destination }) => destination))
    if (!isSent(body)) yield [`The message for receipt ${body} was never forwarded.`];
  for (const { receipt, attempt } of receiptsSent)
    if (!Receipts.some(({ id }) => id === receipt)) yield [`Receipt ${receipt} was sent, but not stored.`, attempt];
}

export function* effectsInOrder({ writes, mails }) {
  const locked = mails.filter(({ lock }) => lock);
  for (const { attempt, lock, order } of locked) {
    const isLock = (write) => write.attempt === attempt && puts(write, ["Locks"])[0]?.item.id === lock;
    if (!(writes.find(isLock)?.order < order)) yield [`#${attempt.id} sent its mail before it had its lock.`, attempt];
    if (count(locked, (mail) => mail.lock === lock) > 1) yield [`Lock ${lock} let two mails through.`, attempt];
  }
}
