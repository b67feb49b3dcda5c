import { InputError } from '../../util/errors.js';
import { firstHeader } from '../../http/headers.js';
import { METHODS } from '../../config/methods.js';
import { toWire } from '../../http/paths.js';
import { printable } from '../../util/text.js';
import { formatDuration, SECOND } from '../../util/units.js';
import { unknownWord } from '../../config/diagnostics/diagnostics.js';
import { parseConfig } from '../../config/load/load.js';
import { readConfigFile } from '../../config/load/text.js';
import type { Config } from '../../config/model.js';
import { IpAddress } from '../../http/address.js';
import type { RequestHead } from '../../routing/request.js';
import { explanationOf, type Explanation, type LimitExplanation } from './explanation.js';
import { addLiveState } from './live.js';

export interface ExplainOptions {
  header?: string[];
  ip: string;
  listener?: string;
  live?: boolean;
  json?: boolean;
}

const MOST_SHADOWED = 15;

export async function explain(file: string, method: string, url: string, options: ExplainOptions): Promise<void> {
  const loaded = parseConfig(readConfigFile(file));
  const head = headOf(method, url, options);
  const listener = listenerOf(loaded.config, head, options.listener);
  const explanation = await explanationOf(loaded.config, { ...head, listener });
  if (options.live) await addLiveState(explanation, loaded);
  console.log(options.json ? JSON.stringify(explanation) : asText(explanation));
}

/** By default, the one at the URL's port, or else the first with its scheme. */
function listenerOf(
  { listen }: Config,
  { headers, scheme }: RequestHead,
  given: string | undefined,
): string | undefined {
  const names = listen.flatMap(({ name }) => name ?? []);
  if (given !== undefined && !names.includes(given)) throw new InputError(unknownWord('listener', given, names));
  const port = Number(/:(\d+)$/.exec(firstHeader(headers, 'host') ?? '')?.[1] ?? (scheme === 'https' ? 443 : 80));
  const likely =
    listen.find(({ address }) => address.port === port) ?? listen.find(({ tls }) => !tls === (scheme === 'http'));
  return given ?? likely?.name;
}

function headOf(method: string, url: string, { header = [], ip }: ExplainOptions): RequestHead {
  if (!METHODS.includes(method.toUpperCase())) throw new InputError(unknownWord('method', method, METHODS));
  const peer = IpAddress.parse(ip);
  if (!peer) throw new InputError(`--ip: "${ip}" is not an IP address`);
  const headers = header.flatMap((line) => {
    const colon = line.indexOf(':');
    if (colon < 1) throw new InputError("write a header as -H 'Name: value'");
    return [line.slice(0, colon).trim(), toWire(line.slice(colon + 1).trim())];
  });
  // As curl does: the URL's host is the Host header unless one is given, and the fragment stays behind.
  const [, host, target = ''] = /^(?:https?:\/\/)?([^/?#]*)([^#]*)/i.exec(url)!;
  if (host && !firstHeader(headers, 'host')) headers.push('Host', host);
  const path = toWire(target.startsWith('/') ? target : `/${target}`);
  return { method: method.toUpperCase(), url: path, headers, peer, scheme: /^https:/i.test(url) ? 'https' : 'http' };
}

function asText({ route, rivals, client, cost = 1, limits, queue, upstream, answer }: Explanation): string {
  const more = rivals.length - MOST_SHADOWED;
  const who = client.consumer
    ? `${client.consumer}${client.tier ? `, tier ${client.tier}` : ''}, from ${client.ip}`
    : client.key;
  const parts: [label: string, lines: (string | false | undefined | null)[]][] = [
    [
      'route',
      [
        route ?? 'none',
        ...rivals.slice(0, MOST_SHADOWED).map((shadowed) => `not ${shadowed.route}: ${shadowed.why}`),
        more > 0 && `and ${more} more; see --json`,
      ],
    ],
    ['client', [who, client.doubt]],
    ['cost', [cost > 1 && String(cost)]],
    ['limits', limits.flatMap(limitLines)],
    [
      'queue',
      [
        queue?.allows,
        queue && `priority ${queue.priority}, in the share of ${queue.shared_by}`,
        queue?.standing === 'regular' && 'a regular, as it proves a consumer',
        queue?.standing === 'stranger' && 'a stranger, until it has been served outside an overload',
        queue?.route && `this route ${queue.route}`,
        queue?.now &&
          `now: ${queue.now.waiting} waiting for up to ${formatDuration(queue.now.wait_ms)}, ${queue.now.slots_in_use} in progress`,
      ],
    ],
    ['upstream', upstream?.urls ?? []],
    ['result', [answer ? `${answer.status} ${answer.code ?? 'from Weir'}: ${answer.detail}` : 'forwarded']],
  ];
  return parts
    .flatMap(([label, lines]) =>
      lines.filter(Boolean).map((line, i) => (i === 0 ? label : '').padEnd(10) + printable(line as string)),
    )
    .join('\n');
}

function limitLines({ name, dry_run, exempt, key, allows, balance }: LimitExplanation): string[] {
  const title = `${name}${dry_run ? ' (dry run)' : ''}`;
  if (exempt) return [`${title}: not counted, as ${exempt}`];
  const lines = [`${title}: ${allows}, under the key ${key}`];
  if (!balance) return lines;
  const wait = formatDuration(Math.ceil(balance.wait_ms / SECOND) * SECOND);
  const fate = !balance.fits ? `, so refused for ${wait}` : balance.wait_ms > 0 ? `, so it would wait ${wait}` : '';
  return [...lines, `  now: ${balance.remaining} of ${balance.capacity} left${fate}`];
}
