// Deployed shops have a queue's parts directly in the stack, and must keep those ids. Under a new id a queue starts
// empty, deleting the old policy clears the new one, and a second mapping of one queue to one function is refused.
import { hash } from "node:crypto";
import { CfnResource, Stack } from "aws-cdk-lib";
import { CfnEventSourceMapping } from "aws-cdk-lib/aws-lambda";
import type { IConstruct } from "constructs";

/** `NAMEConsumer/Queue` gets the id of `NAMEQueue`, and so on. */
export function keepQueueIds(delivery: IConstruct, name: string): void {
  for (const resource of delivery.node.findAll().filter(CfnResource.isCfnResource)) {
    const [, part, ...rest] = pathInStack(resource);
    resource.overrideLogicalId(idOf([`${name}${part}`, ...rest]));
  }
}

/** The CDK names a mapping after its queue's path. */
export function keepMappingId(fn: IConstruct, delivery: IConstruct, name: string): void {
  const queue = idOf([Stack.of(delivery).node.id, `${name}Queue`]);
  const mapping = fn.node.findAll().findLast((child) => child instanceof CfnEventSourceMapping);
  mapping?.overrideLogicalId(idOf([...pathInStack(fn), `SqsEventSource:${queue}`, "Resource"]));
}

function pathInStack({ node }: IConstruct): string[] {
  return node.path.split("/").slice(1);
}

/** As the CDK derives one. */
function idOf(path: string[]): string {
  const readable = path
    .filter((id) => id !== "Resource")
    .join("")
    .replace(/[^A-Za-z0-9]/g, "");
  return readable + hash("md5", path.join("/")).slice(0, 8).toUpperCase();
}
