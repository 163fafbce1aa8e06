export { uncaptured } from "../watch/context.ts";
export { awsSdk } from "./aws-sdk.ts";
