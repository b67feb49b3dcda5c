import { plural } from '../util/text.js';
import { ConfigError, formatDiagnostic } from '../config/diagnostics/diagnostics.js';
import {
  describeAnswer,
  describeLimit,
  describeMatch,
  describeProtection,
  describeSlots,
  describeTarget,
} from '../config/describe.js';
import { parseConfig, type LoadedConfig } from '../config/load/load.js';
import { readConfigFile } from '../config/load/text.js';
import { upstreamOf, type Route, type Upstream } from '../config/model.js';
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

  const lines = routes.flatMap(({ name, matches, auth, upstream, answers, cost, limits, protect, slots }) => [
    '',
    name,
    `  matches  ${matches}`,
    ...(auth === 'required' ? ['  needs    an API key or a token'] : []),
    answers ? `  answers  ${answers}` : `  goes to  ${upstream}`,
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
  upstream: string | undefined;
  answers: string | undefined;
  cost: number;
  limits: { name: string; allows: string }[];
  protect: string | undefined;
  slots: string | undefined;
}

function describeUpstream({ name, url, sticky }: Upstream): string {
  const targets = url.map(describeTarget).join(', ');
  const by = sticky === 'cookie' ? 'a cookie' : sticky?.map(({ written }) => written).join(' and ');
  return (name === targets ? name : `${name} (${targets})`) + (by ? `, sticky by ${by}` : '');
}

function summarize(route: Route): RouteSummary {
  const upstream = upstreamOf(route);
  return {
    name: route.name,
    matches: describeMatch(route),
    auth: route.auth,
    upstream: upstream && describeUpstream(upstream),
    answers: route.answer && describeAnswer(route.answer),
    cost: route.cost,
    limits: route.limits.map((limit) => ({ name: limit.name, allows: describeLimit(limit) })),
    protect: upstream && describeProtection(upstream, route.max_wait),
    slots: describeSlots(route),
  };
}
