/** Which deploy a container belongs to: one of `RELEASES`. It is set before any handler loads. */
export const release = { name: "first" };
