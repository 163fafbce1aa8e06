import { parse as parseForm } from "node:querystring";
import type { Untyped } from "../../base/checks.ts";

type Values = Record<string, string | string[] | undefined> | null | undefined;

/** The events of REST APIs, HTTP APIs, function URLs and load balancers, as far as the kit reads them. */
export interface HttpEvent {
  httpMethod?: string;
  resource?: string;
  routeKey?: string;
  path?: string;
  rawPath?: string;
  pathParameters?: Record<string, string | undefined> | null;
  headers?: Values;
  multiValueHeaders?: Values;
  rawQueryString?: string;
  queryStringParameters?: Values;
  multiValueQueryStringParameters?: Values;
  /** Text, unless a body parser has run. */
  body?: unknown;
  isBase64Encoded?: boolean;
  requestContext?: {
    http?: { method?: string; path?: string };
    elb?: unknown;
    /** Given for VPC Lattice. */
    serviceArn?: string;
    apiId?: string;
    stage?: string;
    authorizer?: Untyped;
    identity?: Untyped;
  };
}

/** `undefined` for an event that is not HTTP. */
export function methodOf(event: unknown): string | undefined {
  const { httpMethod, requestContext } = (event ?? {}) as HttpEvent;
  const method = requestContext?.http?.method ?? httpMethod;
  return typeof method === "string" ? method.toUpperCase() : undefined;
}

/** Every value of a header, whatever its case. `name` is in lower case. */
export function headerValues(
  { headers, multiValueHeaders }: Pick<HttpEvent, "headers" | "multiValueHeaders">,
  name: string,
): string[] {
  const values: string[] = [];
  for (const form of [headers, multiValueHeaders]) {
    for (const found in form) {
      if (found.length !== name.length || found.toLowerCase() !== name) continue;
      const value = form[found] ?? [];
      for (const one of Array.isArray(value) ? value : [value]) values.push(`${one}`);
    }
  }
  return values;
}

/** A `$default` or `{proxy+}` route says nothing about what is asked for: there the path is the resource. */
export function routeOf(event: HttpEvent): { route: string; resource: string } {
  const route = event.routeKey?.split(" ")[1] ?? event.resource;
  if (!route?.startsWith("/") || route.includes("+}")) {
    return { route: "*", resource: event.rawPath ?? event.path ?? event.requestContext?.http?.path ?? "" };
  }
  const parameters = event.pathParameters ?? {};
  const values = Object.keys(parameters)
    .sort()
    .map((name) => `${parameters[name]}`.replace(/[%/]/g, encodeURIComponent));
  return { route, resource: values.join("/") };
}

/** Decoded pairs, sorted by name. The values of one name keep their order. `lost` has the escapes that were not UTF-8. */
export function queryOf(event: HttpEvent): { query: string[][]; lost?: unknown } {
  // Either form can be empty beside the other: Middy's event normaliser adds the missing one.
  const given = Object.entries({ ...event.queryStringParameters, ...event.multiValueQueryStringParameters });
  const pairs = given.flatMap(([name, values]) =>
    [values ?? []].flat().map((value): [string, string] => [name, value]),
  );
  // A load balancer passes the query on undecoded.
  const encoded = event.requestContext?.elb ? pairs.map((pair) => pair.join("=")).join("&") : event.rawQueryString;
  if (!encoded && !pairs.length) return { query: [] };
  const query = new URLSearchParams(encoded || pairs);
  query.sort();
  const isLossy = [...query].join().includes("\ufffd");
  return { query: [...query], lost: isLossy ? fieldsOutsideAscii(encoded ?? "") : undefined };
}

/** Of a query or a form, read as Latin-1, which loses no byte. */
export function fieldsOutsideAscii(encoded: string): object {
  const fields = Object.entries(parseForm(encoded, "&", "=", { maxKeys: 0, decodeURIComponent: unescape }));
  return Object.fromEntries(fields.filter((field) => /[^ -~\s]/.test(`${field}`)));
}
