// Works out in process what DynamoDB would answer to a write. Everything here is pure, and speaks wire JSON.
export { mayHaveSeveralFaults } from "./faults.ts";
export { afterCall, checkWholeView, type HeldItem, type Outcome, untouched } from "./held-item.ts";
export { isTransactable, type WriteAction } from "./request.ts";
export { locate, schemaOf, schemaOfKey, type TableSchema } from "./schema.ts";
export type { Unsure } from "./unsure.ts";
export type { WireInput, WireItem } from "./values.ts";
export {
  type Applied,
  type Commit,
  evaluateBlindWrite,
  evaluateGet,
  evaluateWrite,
  isBlind,
  isMalformed,
} from "./write.ts";
