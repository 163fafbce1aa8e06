import type { Request } from "express";
import type { Untyped } from "../base/checks.ts";

export type Next = (error?: unknown) => void;

/** Stands between a handler and its `next`. */
type Watcher = (error: unknown, next: Next) => void;

const watchers = new WeakMap<Request, Watcher>();
const watchedLayers = new WeakSet<object>();

/**
 * Express shows no middleware the errors of those after it, and its error handlers can answer with any status.
 * A throw, a rejection and `next(error)` all reach the `next` that the router's `Layer` is given, so that is wrapped,
 * for watched requests only. Returns a function that stops watching.
 */
export function watchNext(req: Request, watcher: Watcher): () => void {
  const app: Untyped = req.app;
  const layer = Object.getPrototypeOf((app._router ?? app.router).stack[0]);
  if (!watchedLayers.has(layer)) {
    watchedLayers.add(layer);
    // Express 5 and Express 4.
    const name = "handleRequest" in layer ? "handleRequest" : "handle_request";
    const handle = layer[name];
    layer[name] = function (request: Request, response: unknown, next: Next) {
      return handle.call(this, request, response, watchers.has(request) ? watched(request, next) : next);
    };
  }
  watchers.set(req, watcher);
  // `res.sendFile`, `res.render` and `res.format` report their errors here.
  req.next = watched(req, req.next as Next);
  return () => watchers.delete(req);
}

function watched(req: Request, next: Next): Next {
  return (error) => {
    const watcher = watchers.get(req);
    if (watcher) watcher(error, next);
    else next(error);
  };
}
