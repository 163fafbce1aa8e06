import type { Untyped } from "../../base/checks.ts";
import type { HttpEvent } from "./event.ts";
import { headerValues } from "./event.ts";
/** A VPC Lattice event of either version, as API Gateway would send it. `undefined` for any other event. */
export function fromLattice(event: Untyped): HttpEvent | undefined {
  const target = event?.requestContext?.serviceArn ? event.path : event?.raw_path;
  if (typeof target !== "string" || !event.method) return undefined;
  // Lattice leaves the query on the path.
  const [path, rawQueryString] = target.split(/\?(.*)/);
  // Version 1 names the caller in a header, which Lattice strips from what a client sends.
  const named = /(?:^|; *)Principal=([^;]+)/.exec(`${headerValues(event, "x-amzn-lattice-identity")}`)?.[1];
  return {
    httpMethod: event.method,
    path,
    rawQueryString,
    headers: event.headers,
    queryStringParameters: event.queryStringParameters ?? event.query_string_parameters,
    body: event.body,
    isBase64Encoded: event.isBase64Encoded ?? event.is_base64_encoded,
    requestContext: {
      serviceArn: event.requestContext?.serviceArn ?? "unnamed",
      identity: { userArn: event.requestContext?.identity?.principal ?? named },
    },
  };
}
