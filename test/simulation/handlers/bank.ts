/** A step's calls to a bank that refuses nothing, so that only the kit stands in the way of a second transfer. */
export function transferStep(query = {}) {
  async function ask(method, stepKey, signal) {
    const url = `${process.env.BANK_URL}/transfers/${stepKey}?${new URLSearchParams(query)}`;
    const response = await fetch(url, { method, signal });
    if (!response.ok) throw new Error(`The bank answered ${response.status}.`);
    return response.json();
  }
  return {
    timeoutMs: 5000,
    run: (stepKey, signal) => ask("POST", stepKey, signal),
    async recover(stepKey, signal) {
      const found = await ask("GET", stepKey, signal);
      return found ? { done: found } : "not-done";
    },
  };
}
