import { createServer } from "node:http";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { httpApiEvent, lambdaContext } from "lambda-idempotency-kit/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { listen } from "../../infra/local/listen.ts";

const JSON_TYPE = { "content-type": "application/x-amz-json-1.0" };
const FAULTS = {
  "is silent": () => {},
  throttles: (response) => response.writeHead(400, JSON_TYPE).end('{"__type":"a#ThrottlingException"}'),
  "stalls after its headers": (response) => response.writeHead(200, { ...JSON_TYPE, "content-length": 99 }).write("{"),
};

describe.each(["PutItem", "UpdateItem"])("at %s", (operation) => {
  test.each(Object.keys(FAULTS))(
    "a DynamoDB that %s is given up before the deadline, on a client with no timeout",
    async (fault) => {
      const server = createServer((request, response) =>
        request.headers["x-amz-target"].endsWith(operation)
          ? FAULTS[fault](response)
          : response.writeHead(200, JSON_TYPE).end("{}"),
      );
      const { url, stop } = await listen(server);
      onTestFinished(stop);
      const client = new DynamoDBClient({
        endpoint: url,
        region: "us-east-1",
        credentials: { accessKeyId: "a", secretAccessKey: "b" },
      });
      // The invocation's clock stands still, and the timers show what the kit allowed itself, however slow the machine is.
      const context = { ...lambdaContext(), getRemainingTimeInMillis: () => 900 };
      const timers = vi.spyOn(globalThis, "setTimeout");
      onTestFinished(() => timers.mockRestore());
      const observe = vi.fn();
      const handler = idempotent(async () => ({ statusCode: 201 }), { client, table: "keys", observe });

      expect((await handler(httpApiEvent({ key: "k" }), context)).statusCode).toBe(503);
      expect(observe).toHaveBeenCalledWith(expect.objectContaining({ type: "store_error" }));
      expect(timers).toHaveBeenCalledWith(expect.any(Function), 650);
    },
  );
});
