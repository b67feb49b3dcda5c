import { plural } from '../util/text.js';
import { ConfigError, formatDiagnostic } from '../config/diagnostics/diagnostics.js';
import { describeLimit, describeMatch, describeProtection, describeSlots } from '../config/describe.js';
import { parseConfig, readConfigFile, type LoadedConfig } from '../config/load/load.js';
import type { Route } from '../config/model.js';
import { warningsIn } from '../engine/warnings.js';

export function check(file: string, { json }: { json?: boolean }): void {
  let loaded: LoadedConfig;
  try {
    loaded = parseConfig(readConfigFile(file));
  } catch (error) {
    if (json && error instanceof ConfigError) console.log(JSON.stringify({ valid: false, errors: error.diagnostics }));
    throw error;
  }
  const routes = loaded.config.routes.map(summarize);
  const warnings = warningsIn(loaded);
  if (json) return console.log(JSON.stringify({ valid: true, warnings, routes }));

  const lines = routes.flatMap(({ name, matches, auth, upstream, cost, limits, protect, slots }) => [
    '',
    name,
    `  matches  ${matches}`,
    ...(auth === 'required' ? ['  needs    an API key or a token'] : []),
    `  goes to  ${upstream}`,
    ...(limits.length === 0 ? ['  allows   any number of requests'] : []),
    ...limits.map((limit) => `  allows   ${limit.allows} (${limit.name})`),
    ...(cost > 1 ? [`  costs    ${cost} for each request`] : []),
    ...(protect ? [`  sends    ${protect}`] : []),
    ...(slots ? [`           this route ${slots}`] : []),
  ]);
  console.log([`${file} is valid: ${plural(routes.length, 'route')}.`, ...lines].join('\n'));
  if (warnings.length > 0)
    console.error(['', ...warnings.map((warning) => `warning: ${formatDiagnostic(file, warning)}`)].join('\n'));
}

interface RouteSummary {
  name: string;
  matches: string;
  auth: string;
  upstream: string;
  cost: number;
  limits: { name: string; allows: string }[];
  protect: string | undefined;
  slots: string | undefined;
}

function summarize(route: Route): RouteSummary {
  const { name, url, protect } = route.upstream;
  const targets = url.map((target) => target.url).join(', ');
  return {
    name: route.name,
    matches: describeMatch(route),
    auth: route.auth,
    upstream: name === targets ? name : `${name} (${targets})`,
    cost: route.cost,
    limits: route.limits.map((limit) => ({ name: limit.name, allows: describeLimit(limit) })),
    protect: protect && describeProtection(protect, route.max_wait),
    slots: describeSlots(route),
  };
}
