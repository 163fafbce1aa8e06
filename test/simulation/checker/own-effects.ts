// Handlers that write and call by themselves, under `afterCrash: "hold"` or capture.
import { OPERATIONS, SPENDS_PER_WALLET } from "../rules.ts";
import { answeredIn, bodyOf, claims, completes, count, groups, puts, recordIn, sets } from "./history.ts";

const OWN_TABLES = ["Wallets", "Receipts", "Locks"];

const holds = ({ origin, attempt }) => OPERATIONS[origin.functionName]?.holdsIn?.(attempt.release);

export function* heldKeysWait({ writes }) {
  for (const ofRecord of groups(writes, (write) => recordIn(write)?.item.pk).values()) {
    let holder = null;
    for (const write of ofRecord) {
      const { attempt } = write;
      if (holder && attempt !== holder && attempt.functionName !== "Command")
        yield [`#${attempt.id} wrote to a key that #${holder.id} had not let go.`, attempt, holder];
      if (claims(write)) holder = holds(write) ? attempt : null;
      if (completes(write) || sets(write, "failed")) holder = null;
    }
  }
}

export function* ownEffectsOnce({ attempts, writes, mails }) {
  const own = writes.filter(({ items }) => items.some(({ table }) => OWN_TABLES.includes(table)));
  const claimed = new Map(writes.filter(claims).map((write) => [write.attempt, write]));
  const released = new Set(writes.filter((write) => sets(write, "failed")).map(({ attempt }) => attempt));
  const wroteDirectly = new Set(own.filter((write) => !recordIn(write)).map(({ attempt }) => attempt));
  // Running again is what "rerun" asks for, and so does a handler that fails after its own writes have gone out.
  const mayRunAgain = (attempt) =>
    holds(claimed.get(attempt)) === false || (wroteDirectly.has(attempt) && released.has(attempt));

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
