import type { Context } from "aws-lambda";
import type { FunctionDeclaration } from "../shop/declarations.ts";

export interface LoadedFunction extends FunctionDeclaration {
  handler(event: unknown, context: Context): Promise<unknown>;
}

/** Loads the handler that Lambda would run. Set the environment first. */
export async function loadFunction(declaration: FunctionDeclaration): Promise<LoadedFunction> {
  const { handler } = await import(new URL(`../../functions/${declaration.entry}`, import.meta.url).href);
  return { ...declaration, handler };
}

/** The part of a declaration that the local runner takes for every kind of function. */
export function localFunction({
  handler,
  name,
  timeoutSeconds,
}: LoadedFunction): Pick<LoadedFunction, "handler" | "name" | "timeoutSeconds"> {
  return { handler, name, timeoutSeconds };
}
