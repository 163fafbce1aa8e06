import { CfnOutput, RemovalPolicy, type Stack } from "aws-cdk-lib";
import {
  AccountRecovery,
  Mfa,
  OAuthScope,
  ResourceServerScope,
  UserPool,
  type UserPoolClient,
} from "aws-cdk-lib/aws-cognito";
import { REFUND_SCOPE } from "../../functions/payments/staff.ts";

export interface Tokens {
  issuer: string;
  audience: string[];
}

/** The default source of tokens. Nobody can sign up: an operator creates each user. */
export function addUserPool(stack: Stack, name: string): Tokens {
  const pool = new UserPool(stack, "Users", {
    selfSignUpEnabled: false,
    signInCaseSensitive: false,
    passwordPolicy: {
      minLength: 12,
      requireLowercase: true,
      requireUppercase: true,
      requireDigits: true,
      requireSymbols: true,
    },
    mfa: Mfa.OPTIONAL,
    mfaSecondFactor: { otp: true, sms: false },
    accountRecovery: AccountRecovery.EMAIL_ONLY,
    // A user's id is the tenant of their orders: a new pool would cut everyone off from theirs.
    deletionProtection: true,
    removalPolicy: RemovalPolicy.RETAIN,
  });
  const client = pool.addClient("Client", {
    authFlows: { userSrp: true, adminUserPassword: true },
    disableOAuth: true,
    preventUserExistenceErrors: true,
  });
  new CfnOutput(stack, "UserPoolId", { value: pool.userPoolId });
  new CfnOutput(stack, "UserPoolClientId", { value: client.userPoolClientId });
  const backOffice = addBackOffice(stack, pool, name);
  return { issuer: pool.userPoolProviderUrl, audience: [client.userPoolClientId, backOffice.userPoolClientId] };
}

/** The one client whose tokens can refund. It signs in with a secret of its own, and no user signs in through it. */
function addBackOffice(stack: Stack, pool: UserPool, name: string): UserPoolClient {
  const [identifier = "", scopeName = ""] = REFUND_SCOPE.split("/");
  const refund = new ResourceServerScope({ scopeName, scopeDescription: "Read and refund any payment." });
  const payments = pool.addResourceServer("Payments", { identifier, scopes: [refund] });
  const client = pool.addClient("BackOffice", {
    generateSecret: true,
    // With none named, Cognito would let users sign in.
    authFlows: { userSrp: false },
    oAuth: { flows: { clientCredentials: true }, scopes: [OAuthScope.resourceServer(payments, refund)] },
  });
  const domain = pool.addDomain("Domain", {
    cognitoDomain: { domainPrefix: `${name.toLowerCase()}-${stack.account}` },
  });
  new CfnOutput(stack, "BackOfficeClientId", { value: client.userPoolClientId });
  new CfnOutput(stack, "TokenUrl", { value: `${domain.baseUrl()}/oauth2/token` });
  return client;
}
