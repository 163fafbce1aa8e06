import { GetCommand } from "@aws-sdk/lib-dynamodb";
import type { TraceContext } from "lambda-idempotency-kit";
import { z } from "zod";
import type { Order } from "../orders/order.ts";
import { dynamoDb } from "../shared/dynamodb.ts";
import { environment } from "../shared/environment.ts";
import type { NewPayment, PaymentView } from "./schemas.ts";

/** An item of the payments table. */
export interface Payment extends PaymentView, Pick<NewPayment, "payment_method" | "customer" | "capture"> {
  tenant: string;
  /** How many events it has had. */
  version: number;
  /** Outlives the key's record, for finding out why a payment exists. */
  idempotency_key: string;
  /** Of the latest capture or refund request. */
  latest_key?: string;
  /** Of the latest request, for the event of a move that somebody else records. */
  trace?: TraceContext;
  /** With `unsettled_since`, present only while the provider's answer is awaited. */
  unsettled_shard?: string;
  unsettled_since?: string;
}

/** What payments add to an item of the orders table. */
export interface PayableOrder extends Order {
  /** The latest attempt. */
  payment_id?: string;
  /** The payment that each capture request began on, by the request's id. */
  captures?: Record<string, string>;
}

export const UNSETTLED_INDEX = "unsettled";
/** A partition takes 1,000 writes a second, and a payment writes to the index three times. */
export const UNSETTLED_SHARDS = 64;

export function paymentsTable(): string {
  return environment("PAYMENTS_TABLE");
}

export async function lookUpPayment(paymentId: string | undefined): Promise<Payment | undefined> {
  if (!z.uuid().safeParse(paymentId).success) return undefined;
  const { Item } = await dynamoDb.send(
    new GetCommand({ TableName: paymentsTable(), Key: { payment_id: paymentId }, ConsistentRead: true }),
  );
  return Item as Payment | undefined;
}

/** Another tenant's payment is as good as missing. */
export async function findPayment(tenant: string, paymentId: string | undefined): Promise<Payment | undefined> {
  const payment = await lookUpPayment(paymentId);
  return payment?.tenant === tenant ? payment : undefined;
}

/** As it is stored now. A webhook or the reconciler can settle a payment at any moment. */
export async function latest({ payment_id }: Payment): Promise<Payment> {
  const payment = await lookUpPayment(payment_id);
  if (!payment) throw new Error(`Payment ${payment_id} is no longer stored.`);
  return payment;
}

/** Once true, true for ever. */
export function hasBeenPaid({ status }: Payment): boolean {
  return ["succeeded", "refunding", "refunded", "refund_failed"].includes(status);
}
