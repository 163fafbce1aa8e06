import middy from "@middy/core";
import type { APIGatewayProxyEventV2, APIGatewayProxyHandlerV2 } from "aws-lambda";
import { idempotency, idempotent, type Transaction, type WriteOptions } from "lambda-idempotency-kit";
import type { crashAtEveryStep, httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import { z } from "zod";

const schema = z.object({ qty: z.number() });

export const withMiddy = middy<APIGatewayProxyEventV2>()
  .use(idempotency({ schema, fingerprint: (input) => input.qty.toFixed() }))
  .handler(async (event, { idempotency: once }) => {
    // @ts-expect-error: the input is typed from the schema
    once.input.missing;
    once.emit("made", { path: event.rawPath });
    return { statusCode: 201, body: `${once.input.qty.toFixed()} ${Math.random()}` };
  });

export const wrapped = idempotent(
  async (_event, { idempotency: once }) => {
    // @ts-expect-error: the input is typed from the schema
    once.input.missing;
    return { statusCode: 201, body: `${once.input.qty.toFixed()} ${Math.random()}` };
  },
  { schema },
);

const untouched: APIGatewayProxyHandlerV2 = async () => ({ statusCode: 201, body: `2 ${Math.random()}` });

export const existing: APIGatewayProxyHandlerV2 = idempotent(untouched);

export type TakesTestContext = [ReturnType<typeof lambdaContext>] extends [Parameters<typeof withMiddy>[1]]
  ? true
  : never;
export const takesTestContext: TakesTestContext = true;

const roundWrapper = middy<APIGatewayProxyEventV2>().handler(wrapped);
const untyped = middy()
  .use(idempotency())
  .handler(async () => ({ statusCode: 201 }));

export function crashEach(crash: typeof crashAtEveryStep, event: () => ReturnType<typeof httpApiEvent>) {
  return [
    crash({ handler: withMiddy, event, check() {} }),
    crash({ handler: roundWrapper, event, check() {} }),
    crash({ handler: untyped, event, check() {} }),
    crash({ handler: wrapped, event, check: ({ response }) => response.statusCode.toFixed() }),
  ];
}

export function refusals<Result>(once: Transaction, anything: unknown, result: Result, options: WriteOptions) {
  const write = { TableName: "Seats", Item: { id: "1A" } };
  once.put(write, options);
  once.put(write, { onConditionFailed: anything });
  once.put(write, { onConditionFailed: result });
  once.put(write, { onConditionFailed: () => result });
  once.put(write, { onConditionFailed: (seat) => seat?.holder });
  once.put(write, { onConditionFailed: (seat?: { holder: string }) => seat?.holder });
  // @ts-expect-error: there may be no item
  once.put(write, { onConditionFailed: (seat) => seat.holder });
  // @ts-expect-error: there may be no item
  once.put(write, { onConditionFailed: (seat: { holder: string }) => seat.holder });
  // @ts-expect-error: it is not given an error
  once.put(write, { onConditionFailed: (error: Error) => error.message });
}
