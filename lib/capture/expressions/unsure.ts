/** DynamoDB would reject the request, or its answer is not certain. The reason holds none of the user's data. */
export type Unsure = { kind: "unsure"; reason: string };

class Doubt extends Error {}

/** Ends the evaluation, however deep it has gone: the nearest `orUnsure` answers with this reason. */
export function doubt(reason: string): never {
  throw new Doubt(reason);
}

export function orUnsure<Answer>(evaluate: () => Answer): Answer | Unsure {
  try {
    return evaluate();
  } catch (error) {
    if (error instanceof Doubt) return { kind: "unsure", reason: error.message };
    throw error;
  }
}
