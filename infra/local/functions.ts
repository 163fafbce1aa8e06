import type { Context } from "aws-lambda";
import type { FunctionDeclaration } from "../shop/declarations.ts";

export interface LoadedFunction extends FunctionDeclaration {
  handler(event: unknown, context: Context): Promise<unknown>;
  isOpen?: boolean;
}

/** Loads the handler that Lambda would run. Set the environment first. */
export async function loadFunction(declaration: FunctionDeclaration): Promise<LoadedFunction> {
  const { handler } = await import(new URL(`../../functions/${declaration.entry}`, import.meta.url).href);
  return { ...declaration, handler, isOpen: declaration.route?.isOpen };
}
