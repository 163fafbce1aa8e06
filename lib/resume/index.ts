export type { ResumerObservation } from "../base/observe.ts";
export { type ResumerOptions, type ResumerRun, resumer } from "./resumer.ts";
