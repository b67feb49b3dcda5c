const HANDSHAKE = 0x16;
const RECORD_HEAD = 5;
const SERVER_NAME = 0;

/** How many bytes the first TLS record has in all, as far as `bytes` tells. It is 0 if they are not TLS. */
export function helloLength(bytes: Buffer): number {
  if (bytes.length > 0 && bytes[0] !== HANDSHAKE) return 0;
  return bytes.length < RECORD_HEAD ? RECORD_HEAD : RECORD_HEAD + bytes.readUInt16BE(3);
}

/** Whether a ClientHello asks for a server by name (RFC 8446, section 4.1.2). One that cannot be read does not. */
export function namesServer(hello: Buffer): boolean {
  // The message's type and length, the version and the random bytes.
  let at = RECORD_HEAD + 4 + 2 + 32;
  // The session's id, the ciphers and the compression methods each start with their length.
  for (const size of [1, 2, 1]) at += at + size <= hello.length ? size + hello.readUIntBE(at, size) : Infinity;
  for (at += 2; at + 4 <= hello.length; at += 4 + hello.readUInt16BE(at + 2))
    if (hello.readUInt16BE(at) === SERVER_NAME) return true;
  return false;
}
