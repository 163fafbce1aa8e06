// Sends one request twice through each adapter, and prints whether the second was replayed.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import type { AddressInfo } from "node:net";
import express from "express";
import { Hono } from "hono";
import { currentRequest, idempotentFunction } from "lambda-idempotency-kit";
import { idempotency as forExpress } from "lambda-idempotency-kit/express";
import { idempotency as forHono } from "lambda-idempotency-kit/hono";
import { startDynamoDbLocal } from "lambda-idempotency-kit/testing";
import { z } from "zod";

const schema = z.object({ qty: z.number() });
const headers = { "Idempotency-Key": "1", "Content-Type": "application/json" };
const request = { method: "POST", headers, body: '{"qty":2}' };

const hono = new Hono<{ Variables: { user: string } }>().post(
  "/hono/:id",
  forHono({ schema, tenant: (c) => c.get("user") ?? "ann" }),
  (c) => {
    // @ts-expect-error: the input is typed from the schema
    c.var.idempotency.input.missing;
    return c.text(
      `${c.req.param("id").length} ${c.var.idempotency.input.qty.toFixed()} ${c.var.user} ${randomUUID()}`,
      201,
    );
  },
);

const app = express().post("/express/:id", forExpress({ schema, tenant: (req) => req.hostname }), (req, res) => {
  // @ts-expect-error: the parameters are still typed from the path
  req.params.missing;
  res.status(201).send(`${req.params.id} ${currentRequest().key} ${randomUUID()}`);
});

class Till {
  shop = "north";
  sell = idempotentFunction(
    async function (this: Till, id: string, qty: number) {
      return `${this.shop} ${id} ${qty} ${randomUUID()}`;
    },
    { operation: "sell", tenant: () => "north", key: (id) => id.trim(), fingerprint: ([, qty]) => qty.toFixed() },
  );
}

// @ts-expect-error: the arguments keep their types
() => new Till().sell(1, 2);

async function isReplayed(send: () => Response | Promise<Response>): Promise<boolean> {
  const [first, retry] = [await send(), await send()];
  return first.status === 201 && (await first.text()) === (await retry.text());
}

async function main(): Promise<void> {
  const local = await startDynamoDbLocal();
  Object.assign(process.env, local.env);
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const sold: string = await new Till().sell("1", 2);
  const replayed = {
    hono: await isReplayed(() => hono.request("/hono/1", request)),
    express: await isReplayed(() => fetch(`${url}/express/1`, request)),
    function: sold === (await new Till().sell("1", 2)),
  };
  console.log(JSON.stringify(replayed));
  server.close();
  await local.stop();
}

main();
