// Applies the `schema` and `fingerprint` options to a payload.
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { canonicalHash } from "../fingerprint/canonical-json.ts";
import type { Payload } from "../fingerprint/payload.ts";
import { foundNothing } from "./missing-value.ts";
import type { Settings } from "./options.ts";
import { type Refused, refuse } from "./outcome.ts";
import type { Mark } from "./source.ts";

const MOST_ISSUES = 20;

export interface CheckedPayload {
  /** What the handler is given. A large number makes it costly, so it is built when it is first asked for. */
  input(): unknown;
  invalid?: Refused;
  /** Empty for an invalid payload, so that only an identical earlier request matches. */
  fingerprintOf(payload: Payload): string;
  marks: Mark[];
}

export async function checkPayload(payload: Payload, { schema, fingerprint }: Settings): Promise<CheckedPayload> {
  let input = payload.exactInput ?? (() => payload.input);
  let hashed = payload.input;
  if (schema) {
    const checked = await schema["~standard"].validate(input());
    if (checked.issues) return invalid(failedSchema(checked.issues, payload.hint));
    input = () => checked.value;
    // Fingerprints are part of the format, which hashes a large number as JavaScript rounds it, beside its digits.
    const rounded = payload.exactInput ? await schema["~standard"].validate(payload.input) : checked;
    hashed = rounded.issues ? checked.value : rounded.value;
  }

  const chosen = fingerprint ? await fingerprint(hashed) : hashed;
  if (fingerprint && foundNothing(chosen, hashed)) {
    const message =
      "The payload has none of the members that the `fingerprint` option picks, so no retry could be told from another request.";
    return invalid(refuse("invalid_payload", `${message}${payload.hint ?? ""}`));
  }
  const isChosen = schema !== undefined || fingerprint !== undefined;
  // Bytes that were lost in decoding count, unless `fingerprint` has left out all that took their place.
  const lost = payload.lost && (!fingerprint || holdsReplacement(chosen)) ? payload.lost : undefined;
  return {
    input,
    fingerprintOf: (one) => (isChosen && one.fingerprintOf(chosen)) || one.wholeFingerprint(),
    marks: [{ name: "payload", fact: "payload", value: lost }],
  };
}

function holdsReplacement(chosen: unknown): boolean {
  let isFound = false;
  canonicalHash(chosen, (leaf) => {
    isFound ||= `${leaf}`.includes("\ufffd");
  });
  return isFound;
}

function invalid(refusal: Refused): CheckedPayload {
  return { input: () => undefined, invalid: refusal, fingerprintOf: () => "", marks: [] };
}

/** Names and messages can quote the payload, so each is cut short. */
function failedSchema(found: readonly StandardSchemaV1.Issue[], hint = ""): Refused {
  const issues = found.slice(0, MOST_ISSUES).map(({ path = [], message }) => ({
    path: path
      .map((part) => String(typeof part === "object" ? part.key : part))
      .join(".")
      .slice(0, 100),
    message: message.slice(0, 200),
  }));
  const message = `The payload is not valid at ${JSON.stringify(issues[0]?.path || "(root)")}.${hint}`;
  return refuse("invalid_payload", message, { issues });
}
