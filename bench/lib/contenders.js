// Each gateway with a limit for each client address and no access log, set up as its own docs advise.
// `limit` is requests a second; the usual one is never reached.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { benchPath, CONTENDER_CORE, freePort, has, LOAD_CORE, scratch, start, writeScratch } from './processes.js';

export const NEVER_REACHED = 1_000_000;
const core = CONTENDER_CORE;

/** Replies with 121 bytes, or at /large with 100 KB. */
export async function upstream() {
  const port = await freePort();
  writeScratch('large', 'x'.repeat(100 * 1024));
  const server = `server {
    listen 127.0.0.1:${port} backlog=4096;
    default_type application/json;
    location / { return 200 '{"data":"${'x'.repeat(110)}"}'; }
    location = /large { root ${scratch}; sendfile on; }
  }`;
  return nginxWith(server, { port, core: LOAD_CORE });
}

export async function echoService() {
  const port = await freePort();
  return start(process.execPath, [benchPath('peers/echo.js'), String(port)], { core: LOAD_CORE, port });
}

export async function grpcService() {
  const port = await freePort();
  const running = await start(process.execPath, [benchPath('peers/grpc.js'), String(port)], { core: LOAD_CORE, port });
  return { ...running, http2: true };
}

export function nginxWith(http, { port, core }) {
  const temp = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
    (kind) => `${kind}_temp_path ${scratch}/${kind};`,
  );
  const file = writeScratch(
    `nginx-${port}.conf`,
    `daemon off; worker_processes 1; worker_rlimit_nofile 16384; pid ${scratch}/${port}.pid; error_log stderr crit;
    events { worker_connections 8192; }
    http { access_log off; keepalive_requests 1000000000; ${temp.join(' ')} ${http} }`,
  );
  return start('nginx', ['-e', 'stderr', '-c', file], { core, port });
}

export function haproxyWith(text, { port, core }) {
  const file = writeScratch(
    `haproxy-${port}.cfg`,
    `global\n nbthread 1\n maxconn 8000\n` +
      `defaults\n mode http\n timeout connect 5s\n timeout client 60s\n timeout server 60s\n http-reuse always\n${text}\n`,
  );
  return start('haproxy', ['-db', '-f', file], { core, port });
}

export function certificate() {
  const [cert, key] = ['cert.pem', 'key.pem'].map((name) => join(scratch, name));
  const options = '-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost -days 1'.split(
    ' ',
  );
  execFileSync('openssl', ['req', ...options, '-out', cert, '-keyout', key], { stdio: 'ignore' });
  return { cert, key };
}

/** Runs the real command on `config`, which is given the ports. */
export async function weirWith(
  config,
  { name = 'Weir', tls, http2, build = benchPath('../dist'), ...options } = { core },
) {
  const [port, admin] = [await freePort(), await freePort()];
  const address = `127.0.0.1:${port}`;
  const whole = { listen: tls || http2 ? { address, tls, http2 } : address, admin, access_log: false, ...config };
  const file = writeScratch(`weir-${port}.yaml`, stringify(whole, { aliasDuplicateObjects: false }));
  return {
    name,
    admin,
    file,
    ...(await start(process.execPath, [join(build, 'cli/main.js'), 'run', file], { ...options, port })),
  };
}

export function weir(service, { limit = NEVER_REACHED, name, tls, http2, build, protect, route, ...config } = {}) {
  return weirWith(
    {
      upstreams: { service: { url: `http://127.0.0.1:${service.port}`, http2: service.http2, protect } },
      routes: [{ path: '/', upstream: 'service', limits: [{ rate: `${limit}/s` }], ...route }],
      ...config,
    },
    { name, tls, http2, build, core },
  );
}

async function nodePeer(name, script, service, settings) {
  const port = await freePort();
  const env = {
    SETTINGS: JSON.stringify({ limit: NEVER_REACHED, ...settings, port, upstream: `http://127.0.0.1:${service.port}` }),
  };
  return { name, ...(await start(process.execPath, [benchPath(`peers/${script}`)], { core, port, env })) };
}

export const fastify = (service, settings) => nodePeer('Fastify', 'fastify.js', service, settings);
export const httpProxy = (service, settings) => nodePeer('http-proxy', 'http-proxy.js', service, settings);

export async function nginx(service, { limit = NEVER_REACHED } = {}) {
  const port = await freePort();
  const http = `limit_req_zone $binary_remote_addr zone=clients:10m rate=${limit}r/s;
    upstream service { server 127.0.0.1:${service.port}; keepalive 128; keepalive_requests 1000000000; }
    server { listen 127.0.0.1:${port}; location / {
      limit_req zone=clients burst=${limit} nodelay; limit_req_status 429;
      proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $host;
      proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_pass http://service;
    } }`;
  return { name: 'nginx', ...(await nginxWith(http, { port, core })) };
}

export async function haproxy(service, { limit = NEVER_REACHED } = {}) {
  const port = await freePort();
  const text = `listen gateway
    bind 127.0.0.1:${port}
    option forwardfor
    stick-table type ip size 1m expire 10s store http_req_rate(1s)
    http-request track-sc0 src
    http-request deny deny_status 429 if { sc_http_req_rate(0) gt ${limit} }
    server service 127.0.0.1:${service.port}`;
  return { name: 'HAProxy', ...(await haproxyWith(text, { port, core })) };
}

/** Left out, with a note, where it is not installed. */
export async function traefik(service, { limit = NEVER_REACHED, flags = [], ...more } = {}) {
  const url = `${service.http2 ? 'h2c' : 'http'}://127.0.0.1:${service.port}`;
  if (!has('traefik')) return void console.error('Traefik is not on the PATH, so it is left out.');
  const port = await freePort();
  const http = {
    routers: { all: { rule: 'PathPrefix(`/`)', service: 'service', middlewares: ['limit'] } },
    middlewares: { limit: { rateLimit: { average: limit, burst: limit, ...more } } },
    services: { service: { loadBalancer: { servers: [{ url }] } } },
  };
  const args = [
    `--entrypoints.web.address=127.0.0.1:${port}`,
    `--providers.file.filename=${writeScratch(`traefik-${port}.yaml`, JSON.stringify({ http }))}`,
    ...flags,
    '--global.checknewversion=false',
    '--global.sendanonymoususage=false',
  ];
  const running = await start('traefik', args, { core, port });
  // It listens before it has read its routes.
  for (let tries = 0; tries < 1000 && (await fetch(`http://127.0.0.1:${port}/`)).status === 404; tries++);
  return { name: 'Traefik', ...running };
}
