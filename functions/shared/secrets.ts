import { SecretsProvider } from "@aws-lambda-powertools/parameters/secrets";
import { environment } from "./environment.ts";

/** A rotated secret is in use this long after the change. */
const CACHE_SECONDS = 300;

const requestHandler = { connectionTimeout: 1500, requestTimeout: 2500, throwOnRequestTimeout: true };

let secrets: SecretsProvider | undefined;

export class MissingSecretError extends Error {
  override readonly name = "MissingSecretError";
}

/** The text of the secret whose name or ARN is in this environment variable. Only a value is cached, never its absence. */
export async function readSecret(variable: string): Promise<string> {
  const name = environment(variable);
  secrets ??= new SecretsProvider({ clientConfig: { requestHandler } });
  const secret = await secrets.get(name, { maxAge: CACHE_SECONDS }).catch(({ cause }: { cause: Error }) => {
    if (cause.name !== "ResourceNotFoundException") throw cause;
  });
  const value = typeof secret === "string" && secret.trim();
  if (value) return value;
  secrets.clearCache();
  throw new MissingSecretError(`The secret ${name} (${variable}) has no value in Secrets Manager.`);
}
