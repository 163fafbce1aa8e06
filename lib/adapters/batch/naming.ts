import { nameHandler } from "../../engine/marks.ts";

/** Counts the consumers that were made since one last ran, as those of a module are while it loads. */
let madeTogether = { count: 0 };

/**
 * Gives, for each batch, the name that tells a consumer from the others in its Lambda. One that was made alone may be
 * a stand-in for an earlier one, as in a test that first fails a record and then mends the handler.
 */
export function nameConsumer(recordHandler: unknown): () => { name: string; hasSiblings: boolean } {
  const nameOf = nameHandler(recordHandler);
  const siblings = madeTogether;
  siblings.count++;
  return () => {
    madeTogether = { count: 0 };
    return { name: nameOf(), hasSiblings: siblings.count > 1 };
  };
}
