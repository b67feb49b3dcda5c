import { createServer, type Server, type ServerOptions } from 'node:http';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { EXTRA_METHODS, METHODS } from '../../config/methods.js';
import type { Incoming } from './incoming.js';
import type { ParseError } from './parse-errors.js';
import type { Opening } from './stream.js';

const REQUEST_LINE = /^([A-Z-]{1,20}) ([!-~\x80-\xff]+)( HTTP\/1\.[01]\r\n)/;
const NON_ASCII = /[\x80-\xff]/g;

/** The events by which a Node server announces a request. */
export const OPENINGS = {
  request: 'plain',
  checkContinue: 'expects continue',
  checkExpectation: 'expects other',
} as const;

export interface ReparseHooks {
  parsed(req: Incoming, opening: Opening): void;
  /** Another request has followed it. */
  pipelined(): void;
  failed(error: Error): void;
}

/**
 * Node's parser refuses two harmless things that real clients send: bytes above ASCII in a URL, and a method that it
 * has not heard of. Such a request is parsed again, as strictly, with stand-ins for those two in its first line.
 */
export class Reparser {
  private readonly server: Server;
  private readonly hooks = new WeakMap<object, Omit<ReparseHooks, 'pipelined'>>();

  constructor(options: ServerOptions, maxHeadersCount: number) {
    this.server = Object.assign(createServer(options), { maxHeadersCount });
    for (const [event, opening] of Object.entries({
      ...OPENINGS,
      upgrade: 'upgrade',
      connect: 'upgrade',
    } as const)) {
      this.server.on(event, (req: Incoming) => this.hooks.get(req.socket)?.parsed(req, opening));
    }
    this.server.on('clientError', (error, feed) => this.hooks.get(feed)?.failed(error));
  }

  /** Returns false if the request has another fault. Otherwise it reads this one request from `socket`, and no further. */
  start({ rawPacket: packet, code, bytesParsed = 0 }: ParseError, socket: Socket, hooks: ReparseHooks): boolean {
    const [line, method = '', url = '', ending] = REQUEST_LINE.exec(packet?.toString('latin1') ?? '') ?? [];
    if (!packet || !line || !METHODS.includes(method)) return false;
    // Where and how the parser failed shows that it, too, took this for the start of a request.
    const isUnknown = EXTRA_METHODS.includes(method);
    const isAtFault = isUnknown
      ? code === 'HPE_INVALID_METHOD' && bytesParsed <= method.length
      : code === 'HPE_INVALID_URL' && bytesParsed === line.search(NON_ASCII);
    if (!isAtFault) return false;
    const standIn = `${isUnknown ? 'POST' : method} ${url.replace(NON_ASCII, '_')}${ending}`;

    const feed = new Duplex({ read: () => socket.resume(), write: (_chunk, _encoding, done) => done() });
    const pass = (chunk: Buffer): unknown => feed.push(chunk) || socket.pause();
    let requests = 0;
    this.hooks.set(feed, {
      parsed: (req, opening) => {
        if (++requests > 1 || opening === 'upgrade') socket.off('data', pass);
        if (requests === 1) hooks.parsed(Object.assign(req, { method, url }), opening);
        if (requests === 2) hooks.pipelined();
      },
      failed: (error) => {
        socket.off('data', pass);
        hooks.failed(error);
      },
    });
    this.server.emit('connection', feed);
    feed.push(Buffer.concat([Buffer.from(standIn, 'latin1'), packet.subarray(line.length)]));
    socket.on('data', pass).once('close', () => feed.destroy());
    return true;
  }
}
