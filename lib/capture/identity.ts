// A pending write is committed by the kit's client. That is only the same write if it goes to the same place, with the same rights.
import { within } from "../base/time.ts";
import { exempt } from "../watch/context.ts";
import type { SdkCall, SdkClient } from "../watch/types.ts";

const REFRESH_WITHIN_MS = 1000;
const MOST_KEYS = 100;

/** For each client of the kit's: whether an access key that is not its present one stands for its role all the same. */
const judgedKeys = new WeakMap<SdkClient, Map<string, boolean>>();

export async function isKitsConnection(kit: SdkClient, { client, request }: SdkCall): Promise<boolean> {
  return (await sharesEndpoint(kit, client)) && (await sharesIdentity(kit, request, client));
}

/** `signer` is the client that made the request. Without it, a key that the kit has never had counts as foreign. */
export async function sharesIdentity(
  kit: SdkClient,
  { headers }: SdkCall["request"],
  signer?: SdkClient,
): Promise<boolean> {
  const [, accessKeyId, region] = /Credential=([^/]+)\/\d+\/([^/]+)/.exec(headers.authorization ?? "") ?? [];
  if (accessKeyId === undefined || region !== (await kit.config.region())) return false;
  if (accessKeyId === (await accessKeyOf(kit))) return true;

  const judged = judgedKeys.get(kit) ?? new Map<string, boolean>();
  judgedKeys.set(kit, judged);
  if (judged.size >= MOST_KEYS) judged.clear();
  if (signer && !judged.has(accessKeyId)) judged.set(accessKeyId, await hasSameSource(kit, signer));
  return judged.get(accessKeyId) === true;
}

/** Each client caches its credentials, so after a rotation one has the old and one the new. Asked afresh, they agree. */
async function hasSameSource(kit: SdkClient, signer: SdkClient): Promise<boolean> {
  // One provider that gives two keys in a row may give each tenant its own.
  if (kit.config === signer.config) return false;
  const refresh = (): Promise<(string | undefined)[]> =>
    Promise.all([kit, signer].map((client) => accessKeyOf(client, { forceRefresh: true })));
  const [own, theirs] = await within(REFRESH_WITHIN_MS, refresh).catch(() => []);
  return own !== undefined && own === theirs;
}

async function accessKeyOf({ config }: SdkClient, options?: { forceRefresh: true }): Promise<string | undefined> {
  const credentials = await exempt(async () => config.credentials(options)).catch(() => undefined);
  return credentials?.accessKeyId;
}

async function sharesEndpoint(kit: SdkClient, client: SdkClient): Promise<boolean> {
  return kit.config === client.config || (await endpointOf(kit)) === (await endpointOf(client));
}

/** `undefined` for any of the region's own, which all lead to the same tables. */
async function endpointOf({ config }: SdkClient): Promise<string | undefined> {
  const given = (await config.endpoint?.()) ?? (await config.serviceConfiguredEndpoint?.());
  if (!given) return undefined;
  const url = new URL(
    typeof given === "string" ? given : `${given.protocol}//${given.hostname}:${given.port ?? ""}${given.path ?? ""}`,
  );
  return hostsOf(await config.region()).includes(url.host) ? undefined : url.href;
}

/** The usual endpoint and the FIPS one, each also in its dual-stack form. */
function hostsOf(region: string): string[] {
  return ["dynamodb", "dynamodb-fips"].flatMap((name) => [
    `${name}.${region}.amazonaws.com`,
    `${name}.${region}.api.aws`,
  ]);
}
