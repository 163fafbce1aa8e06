// Where release 0.1 gave a request another scope or other hashes, its record must still be found, or the request runs twice.
import type { Scope } from "../base/key.ts";
import type { Payload } from "../fingerprint/payload.ts";
import { partitionKey } from "../format/record.ts";
import type { Settings } from "./options.ts";
import type { CheckedPayload } from "./payload-check.ts";
import type { Source } from "./source.ts";

export interface EarlierRecords {
  /** The other places at which the request's record may be. Each costs a read. */
  places: EarlierPlace[];
  /** The other hashes by which a record may know the request's payload. */
  hashes: string[];
}

interface EarlierPlace {
  pk: string;
  scope: Scope;
  /** Nothing shows whose record it is, so it can stop a second run, but must not be replayed. */
  mayBeAnothers: boolean;
}

export function earlierRecords(
  scope: Scope,
  source: Source,
  settings: Settings,
  payload: Payload,
  checked: CheckedPayload,
): EarlierRecords | undefined {
  const readings = source.earlier?.(scope) ?? [];
  const { lambdaTenant, ...shared } = scope;
  // The `key` option was given large numbers rounded.
  const roundedKey = payload.exactInput && settings.key?.(source.event, payload.input);
  if (typeof roundedKey === "string") readings.push({ scope: { key: roundedKey } });
  // Lambda's tenant was no part of any scope.
  if (lambdaTenant) readings.push({});
  if (!readings.length) return undefined;

  const places = new Map<string, EarlierPlace>();
  const hashes: string[] = [];
  for (const reading of readings) {
    const earlier = { ...shared, ...reading.scope };
    const pk = partitionKey(earlier);
    const mayBeAnothers = lambdaTenant !== undefined && !earlier.tenant && settings.key !== undefined;
    places.set(pk, { pk, scope: earlier, mayBeAnothers });
    if (reading.payload) hashes.push(reading.payload.requestHash, checked.fingerprintOf(reading.payload));
  }
  places.delete(partitionKey(scope));
  return { places: [...places.values()], hashes: hashes.filter(Boolean) };
}
