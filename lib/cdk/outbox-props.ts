import type { Construct } from "constructs";
import { IdempotencyError } from "../base/errors.ts";

export function refusal({ node }: Construct, what: string): IdempotencyError {
  return new IdempotencyError("invalid_options", `${node.path} ${what}`);
}
