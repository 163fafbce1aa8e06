import { NEXT_STEPS, type ProblemDescription } from "./problems.ts";

export type Json = Record<string, unknown>;

export function ref(kind: "schemas" | "headers" | "parameters", name: string): Json {
  return { $ref: `#/components/${kind}/${name}` };
}

export const HEADERS = {
  "Idempotent-Replayed": {
    description: "This is the stored answer to an earlier request with the same key.",
    schema: { type: "string", const: "true" },
  },
  "Retry-After": {
    description: "Seconds to wait before sending the same request with the same key.",
    schema: { type: "string", pattern: "^[0-9]+$" },
  },
  Location: { description: "The path of what was made.", required: true, schema: { type: "string" } },
};

export function headersNamed(names: (keyof typeof HEADERS | false | undefined)[]): Json {
  return Object.fromEntries(names.flatMap((name) => (name ? [[name, ref("headers", name)]] : [])));
}

/** API Gateway's own answers are not problem documents. */
export function gatewayResponse(description: string): Json {
  return { description, content: { "application/json": { schema: ref("schemas", "GatewayMessage") } } };
}

/** A status that is listed hides `default`, so one that the gateway gives too must name both bodies. */
export function orFromGateway(response: Json, meaning: string): Json {
  return {
    ...response,
    description: `${response.description}\n- With no \`code\`, from the gateway: ${meaning}`,
    content: { ...(response.content as Json), ...(gatewayResponse(meaning).content as Json) },
  };
}

/** One response for each status, which lists its codes. */
export function problemResponses(problems: [string, ProblemDescription][], takesKey: boolean): Record<string, Json> {
  const responses: Record<string, Json> = {};
  for (const status of new Set(problems.map(([, problem]) => problem.status))) {
    const found = problems
      .filter(([, problem]) => problem.status === status)
      .map(([code, { meaning, next = status < 500 ? "newKey" : "reconsider" }]) => ({ code, meaning, next }));
    const calledFor = (step: string): boolean => takesKey && found.some(({ next }) => next === step);
    const isReplayed = calledFor("newKey") || calledFor("review");
    const narrowed = { status: { const: status }, code: { enum: found.map(({ code }) => code) } };
    responses[status] = {
      description: found
        .map(({ code, meaning, next }) => `- \`${code}\`: ${meaning}${takesKey ? ` ${NEXT_STEPS[next]}` : ""}`)
        .join("\n"),
      headers: headersNamed([calledFor("retry") && "Retry-After", isReplayed && "Idempotent-Replayed"]),
      content: {
        "application/problem+json": {
          schema: { allOf: [ref("schemas", "Problem"), { type: "object", properties: narrowed }] },
        },
      },
    };
  }
  return responses;
}
