import type { HttpResponse } from "../../sources/http/response.ts";

const ALLOW_ORIGIN = /^access-control-allow-origin$/i;
const ABOUT_THE_BODY = /^(content-(encoding|length|type)|etag)$/i;
const CORS_HEADER = /^(access-control-|vary$)/i;

/** For hooks to decorate. A retry can come from another origin, so the stored one is left for CORS to work out again. */
export function draftOf(ours: HttpResponse): HttpResponse {
  return { ...ours, headers: headersWhere(ours, (name) => !ALLOW_ORIGIN.test(name)) };
}

/**
 * The kit's response, with what hooks added to the response that it replaces. Its own headers win, or a hook that
 * has run on both the first response and the replay would show twice.
 */
export function withHeadersFromHooks(
  ours: HttpResponse,
  decorated: HttpResponse | undefined,
  isDraft: boolean,
): HttpResponse {
  const added = headersWhere(decorated, (name) => (isDraft ? !ABOUT_THE_BODY.test(name) : CORS_HEADER.test(name)));
  if (!Object.keys(added).length) return ours;
  const origin = headersWhere(decorated, (name) => ALLOW_ORIGIN.test(name));
  return { ...ours, headers: { ...added, ...ours.headers, ...origin } };
}

function headersWhere(response: HttpResponse | undefined, keep: (name: string) => boolean): Record<string, string> {
  return Object.fromEntries(Object.entries(response?.headers ?? {}).filter(([name]) => keep(name)));
}
