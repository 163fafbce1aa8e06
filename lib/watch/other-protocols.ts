// A write that is not HTTP is an effect, unless its bytes prove otherwise. SQL is never parsed: a SELECT can write.

const REDIS_READS = new Set(
  [
    "AUTH CLIENT COMMAND ECHO HELLO INFO PING QUIT READONLY SELECT TIME",
    "DBSIZE EXISTS KEYS PTTL SCAN TTL TYPE GET GETBIT GETRANGE MGET STRLEN BITCOUNT JSON.GET JSON.MGET",
    "HEXISTS HGET HGETALL HKEYS HLEN HMGET HSCAN HVALS LINDEX LLEN LRANGE XLEN XRANGE XREVRANGE",
    "SCARD SDIFF SINTER SISMEMBER SMEMBERS SMISMEMBER SSCAN SUNION",
    "ZCARD ZCOUNT ZRANGE ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE",
  ].flatMap((line) => line.split(" ")),
);

/** A pool sends this from a timer when it closes an idle connection, in the middle of some later request. */
const POSTGRES_TERMINATE = "X\0\0\0\x04";

/** `written` is the whole write, as Latin-1. */
export function changesNothing(written: string): boolean {
  if (written === POSTGRES_TERMINATE) return true;
  return redisCommandsIn(written)?.every((command) => REDIS_READS.has(command)) ?? false;
}

/** `undefined` unless the text is whole commands of Redis's protocol: `*2\r\n$3\r\nGET\r\n$1\r\nk\r\n`. */
function redisCommandsIn(text: string): string[] | undefined {
  let at = 0;
  function lengthAfter(sign: string): number {
    const end = text.indexOf("\r\n", at);
    const length = text[at] === sign && end > at + 1 ? Number(text.slice(at + 1, end)) : Number.NaN;
    at = end + 2;
    return length;
  }

  const commands: string[] = [];
  while (at < text.length) {
    const words = lengthAfter("*");
    if (!(words >= 1)) return undefined;
    for (let word = 0; word < words; word++) {
      const length = lengthAfter("$");
      if (!(length >= 0) || !text.startsWith("\r\n", at + length)) return undefined;
      if (word === 0) commands.push(text.slice(at, at + length).toUpperCase());
      at += length + 2;
    }
  }
  return commands;
}
