import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { uncaptured } from "lambda-idempotency-kit";

export interface BreakableLink {
  endpoint: string;
  /** Resets every connection, whatever is in flight, and every new one until `mend`. */
  cut(): void;
  mend(): void;
  stop(): void;
}

/** A loopback proxy to `target`. Killing DynamoDB Local instead would lose writes that it had acknowledged. */
export async function breakableLink(target: string): Promise<BreakableLink> {
  const { hostname, port } = new URL(target);
  const sockets = new Set<Socket>();
  let isCut = false;

  function relay(from: Socket, to: Socket): void {
    sockets.add(from);
    from.on("error", () => {});
    from.on("close", () => {
      sockets.delete(from);
      to.destroy();
    });
    // The link stands for the network. Watched, its writes would wait for a mark that itself has to pass through it.
    from.on("data", (chunk) => uncaptured(() => to.write(chunk)));
  }
  function cut(): void {
    isCut = true;
    for (const socket of sockets) socket.destroy();
  }

  const server = createServer({ noDelay: true }, (near) => {
    if (isCut) return void near.resetAndDestroy();
    const far = uncaptured(() => connect({ host: hostname, port: Number(port), noDelay: true }));
    relay(near, far);
    relay(far, near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    endpoint: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    cut,
    mend() {
      isCut = false;
    },
    stop() {
      cut();
      server.close();
    },
  };
}
