/** The messages of gRPC's health checking protocol, which are too small to need a protobuf library. */
import type { RawHeaders } from '../../http/headers.js';

export const GRPC_HEALTH_HEADERS: RawHeaders = ['Content-Type', 'application/grpc', 'TE', 'trailers'];
/** A frame whose one field is `status: SERVING`. */
const SERVING = Buffer.from([0, 0, 0, 0, 2, 0x08, 1]);

/** A frame whose one field is the service's name, of under 128 bytes. An empty name asks about the whole server. */
export function healthRequest(service: string): Buffer {
  const message = service === '' ? [] : [0x0a, service.length, ...Buffer.from(service)];
  return Buffer.from([0, 0, 0, 0, message.length, ...message]);
}

export function saysServing(reply: Buffer): boolean {
  return reply.equals(SERVING);
}
