import type { APIGatewayProxyEventV2WithJWTAuthorizer } from "aws-lambda";
import type { ApiEvent } from "../shared/http.ts";

/** As Cognito writes the scope `refund` of the resource server `payments`. No customer's token has it. */
export const REFUND_SCOPE = "payments/refund";

export function mayRefund(event: ApiEvent): boolean {
  const claims = (event as APIGatewayProxyEventV2WithJWTAuthorizer).requestContext.authorizer?.jwt?.claims;
  // Issuers name the claim either way, and the gateway writes a list as "[one two]".
  return `${claims?.scope ?? claims?.scp}`.split(/[ ,[\]]/).includes(REFUND_SCOPE);
}
