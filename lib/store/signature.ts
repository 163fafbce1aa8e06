import { createHmac, hash } from "node:crypto";

export interface Credentials {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
}

/** A POST with no query, to a path that needs no escaping. Headers' names are in lower case, and `host` is among them. */
interface Post {
  service: string;
  region: string;
  path: string;
  headers: Record<string, string>;
  body: string;
}

/** AWS Signature Version 4. Gives all of the headers to send. */
export function signedHeaders(
  { service, region, path, headers: given, body }: Post,
  credentials: Credentials,
  atMs: number = Date.now(),
): Record<string, string> {
  const time = new Date(atMs).toISOString().replace(/[-:]|\.\d+/g, "");
  const headers: Record<string, string> = {
    ...given,
    "x-amz-date": time,
    ...(credentials.sessionToken && { "x-amz-security-token": credentials.sessionToken }),
  };
  // Tracers and proxies rewrite trace headers on the way.
  const names = Object.keys(headers)
    .filter((name) => !name.includes("trace"))
    .sort();
  const lines = names.map((name) => `${name}:${headers[name]}\n`);
  const canonical = ["POST", path, "", lines.join(""), names.join(";"), hash("sha256", body)].join("\n");
  const scope = [time.slice(0, 8), region, service, "aws4_request"];
  const toSign = ["AWS4-HMAC-SHA256", time, scope.join("/"), hash("sha256", canonical)].join("\n");

  let signature: Buffer = Buffer.from(`AWS4${credentials.secretAccessKey}`);
  for (const part of [...scope, toSign]) signature = createHmac("sha256", signature).update(part).digest();
  const credential = `${credentials.accessKeyId}/${scope.join("/")}`;
  const authorization = `AWS4-HMAC-SHA256 Credential=${credential}, SignedHeaders=${names.join(";")}, Signature=${signature.toString("hex")}`;
  return { ...headers, authorization, "content-length": `${Buffer.byteLength(body)}` };
}
