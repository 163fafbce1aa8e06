// A function's caller gets the replay itself, not its JSON. So the replay must have the types that the result had.

/** What V8's serialiser gives back as it was. It would make a plain object of any other class. */
const KEPT_CLASSES = ["Date", "RegExp", "Buffer", "Uint8Array", "ArrayBuffer", "Map", "Set"];

/** `json` where JSON gives the same value back, `typed` where only V8's serialiser does, and `neither` otherwise. */
export function formOf(result: unknown): "json" | "typed" | "neither" {
  let form: "json" | "typed" = "json";
  const seen = new Set<unknown>();
  const waiting: unknown[] = result === undefined ? [] : [result];
  while (waiting.length) {
    const value = waiting.pop();
    if (typeof value === "function" || typeof value === "symbol") return "neither";
    if (typeof value !== "object" || value === null) {
      if (!isJsonScalar(value)) form = "typed";
      continue;
    }
    if (seen.has(value)) {
      form = "typed";
      continue;
    }
    seen.add(value);
    // By name, since another realm has classes of its own.
    const className = Object.getPrototypeOf(value)?.constructor?.name ?? "Object";
    if (KEPT_CLASSES.includes(className)) form = "typed";
    else if (className !== "Object" && className !== "Array") return "neither";
    for (const member of membersOf(value, className)) waiting.push(member);
  }
  return form;
}

function isJsonScalar(value: unknown): boolean {
  if (typeof value === "number") return Number.isFinite(value) && !Object.is(value, -0);
  return value === null || typeof value === "string" || typeof value === "boolean";
}

function membersOf(value: object, className: string): Iterable<unknown> {
  if (className === "Object") return Object.values(value);
  return ["Array", "Map", "Set"].includes(className) ? (value as Iterable<unknown>) : [];
}
