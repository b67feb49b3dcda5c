import { hash, timingSafeEqual } from 'node:crypto';
import type { PlainRequest } from '../downstream/http1/plain-server.js';

export class Rejection extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly headers: Record<string, string> = {},
  ) {
    super(message);
  }
}

const CHALLENGE = { 'WWW-Authenticate': 'Basic realm="Weir", charset="UTF-8"' };
const LOOPBACK_HOST = /^(localhost|127(\.\d+){3}|\[::1\])(:\d+)?$/i;

export interface AdminAccess {
  listensOnLoopback: boolean;
  token: string | undefined;
}

/**
 * Decides who may use the admin port. On loopback the danger is the operator's own browser, which any page can
 * send here; elsewhere it is the network.
 * @param isPublic whether the path is one that monitoring needs
 * @throws Rejection
 */
export function checkAccess(
  headers: PlainRequest['headers'],
  isPublic: boolean,
  { listensOnLoopback, token }: AdminAccess,
): void {
  const { host = 'localhost', origin } = headers;
  const isForeignPage = origin !== undefined && origin.replace(/^https?:\/\//, '') !== host;
  const isEmbedded =
    /^(cross|same)-site$/.test(headers['sec-fetch-site'] ?? '') && headers['sec-fetch-dest'] !== 'document';
  if (isForeignPage || isEmbedded) throw new Rejection(403, 'Other sites may not use the admin port.');

  if (token !== undefined && presents(headers.authorization, token)) return;
  // A page whose own name has been pointed at 127.0.0.1 sends that name.
  if (listensOnLoopback && !LOOPBACK_HOST.test(host) && (isPublic || token === undefined)) {
    throw new Rejection(403, 'On loopback, the admin port answers only to localhost, 127.0.0.1 and [::1].');
  }
  if (isPublic) return;
  if (token !== undefined)
    throw new Rejection(401, 'Send admin.token as a Bearer token, or as the password.', CHALLENGE);
  if (!listensOnLoopback)
    throw new Rejection(403, 'Off loopback, the dashboard and the API need admin.token to be set.');
}

function presents(authorization = '', token: string): boolean {
  const [, scheme = '', credential = ''] = /^(\S+) +(.*)$/.exec(authorization) ?? [];
  const given = /^basic$/i.test(scheme)
    ? Buffer.from(credential, 'base64')
        .toString()
        .replace(/^[^:]*:/, '')
    : credential;
  return timingSafeEqual(hash('sha256', given, 'buffer'), hash('sha256', token, 'buffer'));
}
