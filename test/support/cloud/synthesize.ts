import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const pathOf = (relative) => fileURLToPath(new URL(relative, import.meta.url));

/** An environment with no credentials, no Docker and no network. Its `CONNECTIONS_FILE` lists each connection tried. */
export function offlineEnv(folder) {
  const env = {
    PATH: process.env.PATH,
    HOME: folder,
    AWS_EC2_METADATA_DISABLED: "true",
    CDK_DISABLE_CLI_TELEMETRY: "true",
    CDK_DOCKER: "false",
    NODE_OPTIONS: `--require ${JSON.stringify(pathOf("no-network.cjs"))}`,
    CONNECTIONS_FILE: join(folder, "connections"),
  };
  writeFileSync(env.CONNECTIONS_FILE, "");
  return env;
}

/** Runs Node offline. Returns each connection that it tried. */
export async function runOffline(folder, args) {
  const env = offlineEnv(folder);
  await promisify(execFile)(process.execPath, args, { cwd: pathOf("../../.."), env });
  return readFileSync(env.CONNECTIONS_FILE, "utf8").split("\n").filter(Boolean);
}

/** `cdk synth`, on which a warning is a failure. */
export async function synthesize(folder) {
  const outdir = join(folder, "cdk.out");
  const command = ["node_modules/aws-cdk/bin/cdk", "synth", "--quiet", "--strict", "--output", outdir];
  return { outdir, connections: await runOffline(folder, command) };
}
