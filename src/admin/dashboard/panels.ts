import type { LimitView, Overview, Status, UpstreamView } from '../api-types.js';
import { element, number, table, type Content } from './dom.js';

const MOST_ROWS = 12;
const MOST_UPSTREAMS = 100;

const key = (text: string): HTMLElement => element('div', 'key', text);

export function facts({ ready, config, redis, workers, connections }: Status): Node[] {
  const redisState = redis?.up ? `Redis connected, ${redis.processes} in the fleet` : 'Redis unavailable';
  return [
    element('li', ready ? 'good' : 'warning', ready ? 'Ready' : 'Not ready'),
    element(
      'li',
      config.error ? 'bad' : '',
      `Config ${config.version}, loaded ${new Date(config.loaded_at).toLocaleString()}`,
    ),
    element('li', redis && !redis.up ? 'bad' : '', redis ? redisState : 'No Redis: limits are per instance'),
    element('li', '', `${number(connections)} connections${workers > 1 ? `, ${workers} workers` : ''}`),
  ];
}

export function alerts({ config, redis }: Status): string[] {
  return [
    config.error && `The last reload failed, and the old config is still running.\n${config.error}`,
    config.needs_restart.length > 0 && `A restart is needed for the change to ${config.needs_restart.join(', ')}.`,
    redis && !redis.up && `Redis is unavailable (${redis.error}), so on_failure applies.`,
    redis?.eviction_policy &&
      `Redis has maxmemory-policy ${redis.eviction_policy}, so when it is full, spent quotas start afresh. Set it to noeviction.`,
  ].filter((text) => typeof text === 'string');
}

export function upstreams(views: UpstreamView[]): Node[] {
  const isTroubled = ({ queue, targets }: UpstreamView): boolean =>
    Boolean(queue?.waiting) || targets.some(({ up }) => !up);
  const shown = views.length > MOST_UPSTREAMS ? views.filter(isTroubled).slice(0, MOST_UPSTREAMS) : views;
  const rows = shown.map(({ name, queue, targets }): Content[] => {
    const health = targets.map(({ url, up, paused }) =>
      element(
        'div',
        '',
        element('span', up ? (paused ? 'warning' : 'good') : 'bad', up ? (paused ? 'paused' : 'up') : 'down'),
        ` ${url}`,
      ),
    );
    const inProgress = targets.reduce((sum, target) => sum + target.in_progress, 0);
    const waits = queue ? [number(queue.waiting), `${number(queue.wait_ms)} ms`] : ['–', '–'];
    return [
      key(name),
      ...waits,
      queue?.slots ? slots(queue.slots_in_use, queue.slots) : number(inProgress),
      element('div', '', ...health),
    ];
  });
  const note =
    shown === views
      ? []
      : [element('p', 'quiet', `Of ${number(views.length)}, only those that are down or have a queue are shown.`)];
  return [table(['Name', '#Queue', '#Longest wait', '#Slots in use', 'Targets'], rows, 'All is well.'), ...note];
}

function slots(inUse: number, total: number): Node {
  const meter = Object.assign(document.createElement('meter'), { max: total, value: inUse, ariaHidden: 'true' });
  return element('span', '', `${number(inUse)} of ${number(total)}`, meter);
}

export function refused({ limits, upstreams }: Overview): Node {
  const byLimits = limits.flatMap(({ name, dry_run, most_refused }) =>
    dry_run ? [] : most_refused.map((entry) => ({ ...entry, by: name, action: resetButton(name, entry.key) })),
  );
  const byQueues = upstreams.flatMap(({ name, most_refused }) =>
    most_refused.map((entry) => ({ ...entry, by: `the queue of ${name}`, action: '' })),
  );
  const rows = [...byLimits, ...byQueues].sort((a, b) => b.count - a.count).slice(0, MOST_ROWS);
  return table(
    ['Client', 'By', '#Refused', '#Counter'],
    rows.map((row) => [key(row.key), key(row.by), number(row.count), row.action]),
    'Nobody has been refused lately.',
  );
}

function resetButton(limit: string, key: string): Node {
  const button = element('button', '', 'Reset');
  button.ariaLabel = `Reset ${key} at ${limit}`;
  Object.assign(button.dataset, { limit, key });
  return button;
}

export function dryRuns(limits: LimitView[]): Node {
  const rows = limits
    .filter(({ dry_run }) => dry_run)
    .slice(0, MOST_ROWS)
    .map(({ name, allows, refused, most_refused }) => [
      element('div', '', name, element('small', '', allows.replace(/; dry run.*/, ''))),
      number(refused),
      element('div', '', ...most_refused.slice(0, 5).map((entry) => key(`${entry.key} (${number(entry.count)})`))),
    ]);
  return table(
    ['Limit', '#Would refuse', 'Whom, lately'],
    rows,
    'Set dry_run: true on a limit to see whom it would refuse.',
  );
}
