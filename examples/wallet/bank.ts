interface Charge {
  isApproved: boolean;
}

const charges = new Map<string, Charge>();

/** Stands in for a card provider. The card `declined` is refused; `lost-reply` is charged, and its answer is lost. */
export const bank = {
  async charge(reference: string, card: string): Promise<Charge> {
    const charge = { isApproved: card !== "declined" };
    charges.set(reference, charge);
    console.log(`The bank ${charge.isApproved ? "charged" : "declined"} a card.`);
    if (card === "lost-reply") throw new Error("The connection broke.");
    return charge;
  },
  find: async (reference: string): Promise<Charge | undefined> => charges.get(reference),
};
