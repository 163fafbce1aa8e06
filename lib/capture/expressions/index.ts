// Works out in process what DynamoDB would answer to a write. Everything here is pure, and speaks wire JSON.
export type { WriteAction } from "./request.ts";
export { locate, schemaOf, type TableSchema } from "./schema.ts";
export type { WireInput, WireItem } from "./values.ts";
export {
  type Applied,
  type Commit,
  type ConditionFailed,
  evaluateBlindWrite,
  evaluateWrite,
  isBlind,
} from "./write.ts";
