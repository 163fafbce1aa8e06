// Runs before each file that shares its process with others, and leaves that process as it found it.
import { afterAll, vi } from "vitest";
import { shared } from "../../lib/watch/context.ts";

const env = { ...process.env };
// Our own modules start cold for each file. Packages, which take most of the time to load, stay.
vi.resetModules();

afterAll(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
  vi.unstubAllGlobals();
  for (const name of Object.keys(process.env)) delete process.env[name];
  Object.assign(process.env, env);
  // A handler that a test left hanging must not be a suspect for the next file's calls.
  shared().runs.clear();
});
