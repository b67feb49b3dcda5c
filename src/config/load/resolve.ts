import type { Finding, Step } from '../diagnostics/diagnostics.js';
import type { ConfigFiles } from './files.js';
import type { Config, Limit, Upstream } from '../model.js';
import { resolveErrorPages } from './resolve-answers.js';
import { guardIdentityHeaders, identityMisfits, resolveAuth } from './resolve-identity.js';
import { resolveListeners } from './resolve-listeners.js';
import { RouteResolver } from './resolve-routes.js';
import { resolveClientTls, resolveUpstream } from './resolve-upstreams.js';
import type { FileSettings } from '../schema/file.js';
import type { TargetSettings } from '../schema/targets.js';
import { upstreamAt } from '../schema/upstreams.js';

/** Joins up settings that are each valid. What does not fit together is added to `findings`. */
export function resolveConfig(settings: FileSettings, files: ConfigFiles, findings: Finding[]): Config {
  const upstreams = new Map<string, Upstream>();
  for (const [name, upstream] of settings.upstreams)
    upstreams.set(name, resolveUpstream(name, upstream, ['upstreams', name], files, findings));

  const upstreamFor = (reference: string | TargetSettings, path: Step[]): Upstream => {
    if (typeof reference === 'string') return upstreams.get(reference)!;
    const name = reference.url;
    if (!upstreams.has(name)) upstreams.set(name, resolveUpstream(name, upstreamAt(reference), path, files, findings));
    return upstreams.get(name)!;
  };

  const limits = new Map<string, Limit>();
  for (const [name, limit] of settings.limits) limits.set(name, { ...limit, name, id: name, origin: ['limits', name] });

  const { defaults, ...rest } = settings;
  const errorPages = resolveErrorPages(new Map(), settings.error_pages, [], files);
  const resolver = new RouteResolver(defaults ?? {}, { limits, upstreamFor, errorPages, files }, findings);
  const routes = settings.routes.flatMap((route, index) => resolver.resolve(route, index) ?? []);
  const { access_log } = settings;
  guardIdentityHeaders(routes);
  const config: Config = {
    ...rest,
    auth: resolveAuth(settings, files, findings),
    redis: resolveRedis(settings, files),
    state_dir: files.resolve(settings.state_dir, ['state_dir']),
    listen: resolveListeners(settings, files, findings),
    access_log: access_log && access_log !== 'stdout' ? files.resolve(access_log, ['access_log']) : access_log,
    upstreams: [...upstreams.values()],
    limits: [...limits.values(), ...resolver.inlineLimits],
    routes,
    error_pages: errorPages,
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
  if (typeof tls === 'object') return { ...redis, tls: resolveClientTls(tls, ['redis', 'tls'], files) };
  return { ...redis, tls: tls || url?.startsWith('rediss:') ? {} : undefined };
}
