import { createServer, type Server, type ServerOptions } from 'node:http';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { EXTRA_METHODS, METHODS } from '../../config/methods.js';
import type { Incoming } from './incoming.js';

const REQUEST_LINE = /^([A-Z-]{1,20}) ([!-~\x80-\xff]+)( HTTP\/1\.[01]\r\n)/;
const NON_ASCII = /[\x80-\xff]/g;

export interface ReparseHooks {
  parsed(req: Incoming, event: 'request' | 'checkContinue' | 'checkExpectation'): void;
  failed(error: Error): void;
}

/**
 * Node's parser refuses two harmless things that real clients send: bytes above ASCII in a URL, and a method that it
 * has not heard of. Such a request is parsed again, as strictly, with stand-ins for those two in its first line.
 */
export class Reparser {
  private readonly server: Server;
  private readonly hooks = new WeakMap<object, ReparseHooks>();

  constructor(options: ServerOptions, maxHeadersCount: number) {
    this.server = Object.assign(createServer(options), { maxHeadersCount });
    for (const event of ['request', 'checkContinue', 'checkExpectation'] as const) {
      this.server.on(event, (req: Incoming) => this.hooks.get(req.socket)?.parsed(req, event));
    }
    this.server.on('clientError', (error, feed) => this.hooks.get(feed)?.failed(error));
  }

  /**
   * Returns false if the request has another fault. Otherwise it reads this one request from `socket`, and no further.
   * @param packet what has been read of it so far
   */
  start(packet: Buffer, socket: Socket, hooks: ReparseHooks): boolean {
    const [line, method = '', url = '', ending] = REQUEST_LINE.exec(packet.toString('latin1')) ?? [];
    const standIn = `${EXTRA_METHODS.includes(method) ? 'POST' : method} ${url.replace(NON_ASCII, '_')}${ending}`;
    if (!line || standIn === line || !METHODS.includes(method)) return false;

    const feed = new Duplex({ read: () => socket.resume(), write: (_chunk, _encoding, done) => done() });
    const pass = (chunk: Buffer): unknown => feed.push(chunk) || socket.pause();
    let isFirst = true;
    this.hooks.set(feed, {
      parsed: (req, event) => {
        if (isFirst) hooks.parsed(Object.assign(req, { method, url }), event);
        else socket.off('data', pass);
        isFirst = false;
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
