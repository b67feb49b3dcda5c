import { silentLog } from '#weir/util/log';
import { endOfSegments } from '#weir/http/paths';
import { parseCount, parseDuration, parseRate, parseSize } from '#weir/util/units';
import { parseLine } from '#weir/replay/parse-line';
import { IpAddress } from '#weir/http/address';
import { ClientAddresses } from '#weir/auth/client-address';
import { Request } from '#weir/routing/request';
import { StatusLines } from '#weir/upstream/transport/status-lines';
import { configOf, parse as parseConfig } from './config.js';

const peer = IpAddress.parse('10.0.0.1');
const requestOf = (url, headers = []) => new Request({ method: 'GET', url, headers, peer }, peer);
const UNITS = ['1', '0', '9999999999', '.', ',', '_', ' ', '/', 'per ', 'r', 's', 'ms', 'h', 'kb', '-', 'e'];
const ADDRESSES = ['1', '10.0.0.', '256', '.', ':', '::', 'ffff:', '[', ']', '%', ',', ' ', 'for=', '"', ';'];
const LOG = [
  '1.2.3.4',
  ' ',
  '-',
  ' [',
  '04/Jan/2027:01:00:00 +0100',
  '] "',
  'GET / HTTP/1.1',
  '"',
  '\\',
  '\\x',
  ' 200 ',
  '0.123',
  'rt=',
  ', ',
  '1',
  '.',
  ':',
];
const REQUEST = '1.2.3.4 - - [04/Jan/2027:01:00:00 +0100] "GET /';

function forwardedBy(client_ip_header) {
  const addresses = new ClientAddresses(
    configOf({ trusted_proxies: ['10.0.0.0/8', '::/1'], client_ip_header }),
    silentLog,
  );
  return (text) => addresses.originOf({ peer, headers: [client_ip_header, text] }).address.key(64);
}

/** Each with the pieces that mean something to it, and the text around them that gets it past its first checks. */
export const PARSERS = {
  rate: { parse: parseRate, pieces: UNITS, around: ['1', '!'] },
  duration: { parse: parseDuration, pieces: UNITS, around: ['1', 's'] },
  size: { parse: parseSize, pieces: UNITS, around: ['1', 'b'] },
  count: { parse: parseCount, pieces: UNITS },
  path: {
    parse: (url) => {
      const request = requestOf(url);
      endOfSegments(request.wirePath, Infinity);
      return request;
    },
    pieces: ['/', '.', '..', '%2e', '%2F', '%5c', '%3B', '%25', '%', ';', '\\', 'a', 'B', '%C3', '\xe9', '?', '@'],
    around: ['http://', '/'],
  },
  'host, query and cookies': {
    parse: (text) => {
      const request = requestOf(`/?${text}`, ['Host', text, 'Cookie', text]);
      return [request.host, request.values('query', 'a'), request.values('cookie', 'a')];
    },
    pieces: ['a', '=', '&', ';', '"', '%', ' ', ':', '1', '[', ']', '.', '\xff'],
  },
  'X-Forwarded-For': { parse: forwardedBy('X-Forwarded-For'), pieces: ADDRESSES },
  Forwarded: { parse: forwardedBy('Forwarded'), pieces: ADDRESSES, around: ['for="', '"'] },
  'status lines': {
    parse: (text) => {
      const lines = new StatusLines();
      lines.expectReply();
      lines.scan(Buffer.from(text, 'latin1'));
    },
    pieces: ['HTTP/1.1 ', '100', '200', ' OK', '\r\n', '\n'],
  },
  'log line': { parse: parseLine, pieces: LOG, around: [REQUEST, '" 200 5'] },
  "log line's tail": { parse: parseLine, pieces: LOG, around: [`${REQUEST}" 200 5 "-" "-" "`, '"'] },
  "Weir's log line": {
    parse: parseLine,
    pieces: [
      '"time":',
      '"path":',
      '"status":',
      '"duration_ms":',
      '"client":',
      '"/"',
      '"2027"',
      '1e99',
      'null',
      ',',
      '[',
      '{}',
    ],
    around: ['{"ip":"a","method":"GET",', '}'],
  },
  config: {
    parse: parseConfig,
    pieces: [
      '\n',
      '  ',
      '- ',
      ': ',
      'routes',
      'limits',
      'upstream',
      'rate',
      '__proto__',
      '1/s',
      '[',
      ']',
      '{',
      '}',
      ',',
      '&a ',
      '*a',
      '<<',
      '${',
      '"',
      '\t',
      '!!set ',
    ],
    around: ['routes:\n  - upstream: http://a\n    ', ''],
  },
};
