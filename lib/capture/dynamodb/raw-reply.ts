import type { RawResult, SdkClient } from "../../watch/types.ts";
import type { WireInput } from "../expressions/index.ts";

/** Reads a reply's body, and puts it back for the SDK. Gives `undefined` if it is not JSON, and rejects if it is cut off. */
export async function readJson(
  { response }: RawResult,
  { config }: Pick<SdkClient, "config">,
): Promise<WireInput | undefined> {
  const { body } = response ?? {};
  const bytes: Uint8Array = ArrayBuffer.isView(body) ? body : await config.streamCollector(body);
  if (response) response.body = bytes;
  try {
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    return undefined;
  }
}

/** `__type` is such as `com.amazonaws.dynamodb.v20120810#ResourceNotFoundException`. */
export function errorNameIn(body: WireInput): string {
  return `${body.__type ?? "an error"}`.split("#").at(-1) as string;
}
