// A pending write is committed by the kit's client. That is only the same write if it goes to the same place, with the same rights.
import type { Untyped } from "../base/checks.ts";
import { uncaptured } from "./process.ts";

export interface SdkClient {
  config: Untyped;
  middlewareStack: Untyped;
}

interface SignedRequest {
  headers: Record<string, string | undefined>;
  body: string | Uint8Array;
}

export interface SdkCall {
  client: SdkClient;
  clientName: string;
  commandName: string;
  /** After the client's own middleware. */
  input: Untyped;
  request: SignedRequest;
  signal: AbortSignal | undefined;
}

export async function sharesIdentity({ config }: SdkClient, { headers }: SignedRequest): Promise<boolean> {
  const [, accessKeyId, region] = /Credential=([^/]+)\/\d+\/([^/]+)/.exec(headers.authorization ?? "") ?? [];
  const own = await uncaptured(async () => config.credentials()).catch(() => undefined);
  return accessKeyId !== undefined && accessKeyId === own?.accessKeyId && region === (await config.region());
}

export async function sharesEndpoint(kit: SdkClient, client: SdkClient): Promise<boolean> {
  return kit.config === client.config || (await endpointOf(kit)) === (await endpointOf(client));
}

/** `undefined` for the region's own. */
async function endpointOf({ config }: SdkClient): Promise<string | undefined> {
  const given = (await config.endpoint?.()) ?? (await config.serviceConfiguredEndpoint?.());
  if (!given) return undefined;
  if (typeof given === "string") return new URL(given).href;
  return new URL(`${given.protocol}//${given.hostname}:${given.port ?? ""}${given.path ?? ""}`).href;
}
