import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { shopFunctions } from "../../infra/shop/index.ts";

// Every fault would otherwise leave a line in the log.
Object.assign(process.env, {
  POWERTOOLS_LOG_LEVEL: "SILENT",
  POWERTOOLS_METRICS_DISABLED: "true",
  AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: "true",
});

const require = createRequire(import.meta.url);

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

const OWN_EXPORTS = {
  staged: ["Transfer", "BookSeat"],
  "own-effects": ["Mail", "Spend", "Ticket", "Parcel"],
  "top-up": ["TopUp", "Resumer"],
  consumers: ["FifoConsumer", "KinesisConsumer"],
  outbox: ["Publisher", "Sweeper"],
  command: ["Command"],
  release: ["release"],
};

const entries = [
  ...shopFunctions.map(({ name, entry }) => [name, `./functions/${entry}`, "handler"]),
  ["kitOptions", "./functions/shared/kit-options.ts", "kitOptions"],
  ...Object.entries(OWN_EXPORTS).flatMap(([file, names]) =>
    names.map((name) => [name, `./test/simulation/handlers/${file}.ts`, name]),
  ),
];

/**
 * Gives a function that makes cold copies of the shop and the kit under `root`. Each has its own clients and caches, so
 * that no round depends on the one before. It adds `options` to those that the shop gives the kit, and gives handlers by name.
 */
export function containersOf(root = ROOT) {
  const lines = entries.map(([name, path, member]) => `exports.${name} = () => require("${path}").${member};`);
  const { outputFiles } = buildSync({
    stdin: { contents: lines.join("\n"), resolveDir: root },
    bundle: true,
    write: false,
    platform: "node",
    external: ["@aws-sdk/*", "@aws-lambda-powertools/*", "@opentelemetry/*", "stripe", "zod"],
  });
  const evaluate = new Function("exports", "require", "console", outputFiles[0].text);
  return (options = {}, release = "first") => {
    const loaders = {};
    const handlers = {};
    function load(name) {
      if (!loaders.release) {
        evaluate(loaders, require, { warn() {}, error() {} });
        // Nobody reads the logs and metrics.
        Object.assign(loaders.kitOptions(), { observe() {} }, options);
        loaders.release().name = release;
      }
      return loaders[name]();
    }
    return {
      release,
      name: `${release} ${Object.keys(options)}`.trim(),
      handler: (name) => (handlers[name] ??= load(name)),
    };
  };
}
