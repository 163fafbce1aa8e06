import { Socket } from "node:net";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { idempotency, idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { expect, test } from "vitest";

const patchable = () => [DynamoDBClient.prototype.send, Socket.prototype._write, fetch, process.emit, process.dlopen];

test('nothing is patched for "rerun" or "at-commit", and everything once for a handler with no options', () => {
  const before = patchable();
  idempotent(() => {}, { afterCrash: "rerun" });
  idempotency({ afterCrash: "rerun" });
  idempotent(() => {}, { reserve: "at-commit" });
  expect(patchable()).toEqual(before);

  idempotent(() => {});
  const after = patchable();
  for (const [at, patched] of after.entries()) expect(patched).not.toBe(before[at]);
  idempotency({ capture: awsSdk() });
  expect(patchable()).toEqual(after);
});
