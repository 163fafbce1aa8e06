import type { SQSBatchResponse } from "aws-lambda";

/** A mapping that reads no report takes any return for a success, so only a throw brings its failures back. */
export function batchReport(failedIds: string[], isRead: boolean): SQSBatchResponse {
  if (failedIds.length && !isRead) {
    throw new Error(`${failedIds.length} of the batch failed. Its mapping reads no reports, so all of it comes again.`);
  }
  return { batchItemFailures: failedIds.map((itemIdentifier) => ({ itemIdentifier })) };
}
