import { Annotations } from "aws-cdk-lib";
import type { Construct } from "constructs";
import { invalidOptions } from "../base/checks.ts";

export function refusal({ node }: Construct, what: string): Error {
  return invalidOptions(`${node.path} ${what}`);
}

/** `id` is what a user acknowledges the warning by. */
export function warn(scope: Construct, id: string, message: string | false | undefined): void {
  if (message) Annotations.of(scope).addWarningV2(`lambda-idempotency-kit:${id}`, message);
}
