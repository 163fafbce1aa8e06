/** The `source` of events on a bus. In a file of its own, so that the constructs load no SDK client. */
export const DEFAULT_EVENT_SOURCE = "outbox";
