export { awsSdk } from "./aws-sdk.ts";
export { uncaptured } from "./process.ts";
