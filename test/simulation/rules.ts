// What the checker takes as given. None of it is imported from the product.

export const DAY_MS = 86_400_000;
/** Longer than a round. */
export const LONG_LIFE_SECONDS = 30 * 86_400;
/** Either way, so two clocks can differ by more than the 2 seconds that a lease allows for. */
export const MOST_SKEW_MS = 3000;
export const SPENDS_PER_WALLET = 5;
/** Handlers write to these by themselves, and stage nothing. */
export const OWN_TABLES = ["Wallets", "Receipts", "Locks", "Parcels"];
export const TENANTS = ["ann", "bob", "cat"];
export const WEBHOOK_MASTER_SECRET = "master";

/** Each after the first is deployed during a storm, and later rolled back. */
export const RELEASES = ["first", "renamed step", "other afterCrash", "stricter schema"];
export const firstStepIn = (release) => (release === "renamed step" ? "debit" : "charge");

/** Their keys outlive the round, and their clients may never return. */
const lasting = { lifeMs: LONG_LIFE_SECONDS * 1000, isLasting: true };

export const OPERATIONS = {
  CreateOrder: { route: "/orders", lifeMs: DAY_MS },
  BookSeat: { route: "/bookings", lifeMs: DAY_MS },
  Transfer: { route: "/transfers", lifeMs: DAY_MS, hasSteps: true },
  CreatePayment: { route: "/payments", lifeMs: 7 * DAY_MS, hasSteps: true },
  CapturePayment: { route: "/orders/{id}/capture", lifeMs: 7 * DAY_MS, hasSteps: true },
  RefundPayment: { route: "/payments/{id}/refund", lifeMs: 7 * DAY_MS, hasSteps: true },
  TopUp: { ...lasting, route: "/top-ups", hasSteps: true, holdsIn: (release) => release === "other afterCrash" },
  Mail: { ...lasting, route: "/mails", holdsIn: (release) => release !== "other afterCrash" },
  Spend: { ...lasting, route: "/spends" },
  Ticket: { ...lasting, route: "/tickets" },
  Parcel: { ...lasting, route: "/parcels" },
};
