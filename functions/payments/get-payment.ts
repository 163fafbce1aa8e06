import { type ApiEvent, type ApiResponse, json, tenantOf } from "../shared/http.ts";
import { findPayment, lookUpPayment } from "./payment.ts";
import { refusal } from "./responses.ts";
import { PaymentView } from "./schemas.ts";
import { mayRefund } from "./staff.ts";

export async function handler(event: ApiEvent): Promise<ApiResponse> {
  const id = event.pathParameters?.id;
  const payment = await (mayRefund(event) ? lookUpPayment(id) : findPayment(tenantOf(event), id));
  return payment ? json(200, PaymentView.parse(payment)) : refusal("payment_not_found");
}
