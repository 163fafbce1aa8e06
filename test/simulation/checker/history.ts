// How the checks read a round's history.

export const recordIn = ({ items }) => items.find(({ table }) => table === "idempotency");
/** The write gives its key's record this status. */
export const sets = (write, status) => recordIn(write)?.values.includes(status);
export const completes = (write) => sets(write, "completed");
export const claims = (write) => write.items.length === 1 && sets(write, "processing");
export const puts = ({ items }, tables) => items.filter(({ kind, table }) => kind === "Put" && tables.includes(table));
export const bodyOf = ({ response }) => JSON.parse(response.body);
export const count = (items, test) => items.filter(test).length;
/** The attempts of clients that got anything but a 5xx. */
export const answeredIn = (attempts) =>
  attempts.filter(({ request, response }) => request && response?.statusCode < 500);

export function groups(items, groupOf) {
  const found = new Map();
  for (const item of items) {
    const group = groupOf(item);
    if (found.has(group)) found.get(group).push(item);
    else if (group) found.set(group, [item]);
  }
  return found;
}

/** Gives each write its `origin`: its attempt, or for a resumer or an operator, the client's attempt that they follow. */
export function withOrigins(writes) {
  const lastClients = new Map();
  return writes.map((write) => {
    const pk = recordIn(write)?.item.pk;
    if (pk && write.attempt.request) lastClients.set(pk, write.attempt);
    return { ...write, origin: lastClients.get(pk) ?? write.attempt };
  });
}
