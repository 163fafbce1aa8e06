// A pending write is committed by the kit's client. That is only the same write if it goes to the same place, with the same rights.
import { uncaptured } from "../watch/context.ts";
import type { SdkCall, SdkClient } from "../watch/types.ts";

export async function sharesIdentity({ config }: SdkClient, { headers }: SdkCall["request"]): Promise<boolean> {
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
