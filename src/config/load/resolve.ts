import { KB, SECOND } from '../../util/units.js';
import type { Finding } from '../diagnostics/diagnostics.js';
import type { ConfigFiles } from './files.js';
import type { Config, Limit, Listener, Upstream } from '../model.js';
import { guardIdentityHeaders, identityMisfits, resolveAuth } from './resolve-identity.js';
import { RouteResolver } from './resolve-routes.js';
import type { FileSettings } from '../schema/file.js';
import type { TargetAddress, UpstreamSettings } from '../schema/upstreams.js';

/** The waiting room's page is sent with every refusal, in an overload. */
const LARGEST_PAGE = 64 * KB;

/** Joins up settings that are each valid. What does not fit together is added to `findings`. */
export function resolveConfig(settings: FileSettings, files: ConfigFiles, findings: Finding[]): Config {
  const upstreams = new Map<string, Upstream>();
  for (const [name, upstream] of settings.upstreams)
    upstreams.set(name, resolveUpstream(name, upstream, files, findings));

  const upstreamFor = (reference: string | TargetAddress): Upstream => {
    const name = typeof reference === 'string' ? reference : reference.url;
    if (typeof reference !== 'string' && !upstreams.has(name)) {
      upstreams.set(name, resolveUpstream(name, { url: [reference], retries: 1, lenient: false }, files, findings));
    }
    return upstreams.get(name)!;
  };

  const limits = new Map<string, Limit>();
  for (const [name, limit] of settings.limits) limits.set(name, { ...limit, name, id: name, origin: ['limits', name] });

  const { defaults, ...rest } = settings;
  const resolver = new RouteResolver(defaults ?? {}, limits, upstreamFor, findings);
  const routes = settings.routes.flatMap((route, index) => resolver.resolve(route, index) ?? []);
  const { access_log } = settings;
  guardIdentityHeaders(routes);
  const config: Config = {
    ...rest,
    auth: resolveAuth(settings, files, findings),
    redis: resolveRedis(settings, files),
    state_dir: files.resolve(settings.state_dir),
    listen: resolveListeners(settings, files, findings),
    access_log: access_log && access_log !== 'stdout' ? files.resolve(access_log) : access_log,
    upstreams: [...upstreams.values()],
    limits: [...limits.values(), ...resolver.inlineLimits],
    routes,
    files: [...files.read.keys()],
    source: 'config',
    isEmbedded: false,
    secret: undefined,
  };
  for (const finding of identityMisfits(config)) findings.push(finding);
  return config;
}

function resolveRedis({ redis }: FileSettings, files: ConfigFiles): Config['redis'] {
  if (!redis) return undefined;
  const { tls, url } = redis;
  if (typeof tls === 'object')
    return { ...redis, tls: { ...files.tls(tls, ['redis', 'tls']), servername: tls.servername } };
  return { ...redis, tls: tls || url?.startsWith('rediss:') ? {} : undefined };
}

function resolveUpstream(name: string, settings: UpstreamSettings, files: ConfigFiles, findings: Finding[]): Upstream {
  const { tls, url } = settings;
  return {
    ...settings,
    name,
    id: name,
    url: url.map((target) =>
      'path' in target.socket ? { ...target, socket: { path: files.resolve(target.socket.path) } } : target,
    ),
    tls: tls && { ...files.tls(tls, ['upstreams', name, 'tls']), servername: tls.servername },
    timeout: { connect: 5 * SECOND, response: 60 * SECOND, read: 60 * SECOND, ...settings.timeout },
    waiting_room: resolveWaitingRoom(name, settings, files, findings),
  };
}

function resolveWaitingRoom(
  name: string,
  { protect }: UpstreamSettings,
  files: ConfigFiles,
  findings: Finding[],
): Upstream['waiting_room'] {
  if (!protect?.waiting_room) return undefined;
  const path = ['upstreams', name, 'protect', 'waiting_room'];
  if (protect.fair_by.every(({ source }) => source === 'global'))
    findings.push({ path, message: 'cannot keep anyone a place, as fair_by: global is first come, first served' });
  if (protect.waiting_room === true) return { page: undefined };
  const page = files.text(protect.waiting_room.page, [...path, 'page']);
  const complain = (message: string): number => findings.push({ path: [...path, 'page'], message });
  if (page?.trim() === '') complain('the file is empty');
  else if (page && /[\0\ufffd]/.test(page)) complain('the file is not UTF-8; save it as that');
  else if (page && Buffer.byteLength(page) > LARGEST_PAGE) complain('the file must be at most 64KB');
  return { page };
}

function resolveListeners({ listen, admin }: FileSettings, files: ConfigFiles, findings: Finding[]): Listener[] {
  const taken = admin ? [admin.address] : [];
  return listen.map(({ address, tls }, index) => {
    const { host, port } = address;
    if (port && taken.some((other) => other.port === port && (other.host === host || !other.host || !host))) {
      findings.push({ path: ['listen', index], message: `port ${port} is also used by admin or another listener` });
    }
    taken.push(address);
    return { address, tls: tls && files.tls(tls, ['listen', index, 'tls']) };
  });
}
