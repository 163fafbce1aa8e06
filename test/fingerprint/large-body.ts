// Run by memory.pure.test.ts in a small heap. Prints the fingerprint of a 6 MB array that repeats one item.
import { idempotent } from "lambda-idempotency-kit";

const [item, option] = process.argv.slice(2);
const body = `[${`${item},`.repeat(6e6 / (item.length + 1))}1e999]`;
const client = { send: async ({ input }) => input.Item && console.log(input.Item.fingerprint.S) };
const options = { table: "t", client, tenant: () => "t", fingerprint: option ? (input) => input : undefined };
const request = { httpMethod: "POST", path: "/", requestContext: {}, headers: { "idempotency-key": "k" }, body };
await idempotent(async () => ({ statusCode: 200 }), options)(request, {});
