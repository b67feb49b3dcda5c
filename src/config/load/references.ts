import { unknownWord, type Finding, type Step } from '../diagnostics/diagnostics.js';
import { looksLikeUrl } from '../schema/routes.js';

/** A value in data that has not been checked yet, with the way to it. */
interface Spot {
  value: unknown;
  path: Step[];
  at?: 'key';
}

/**
 * Finds names that are used but not defined. It reads unchecked data, so that these are reported together
 * with whatever else is wrong.
 */
export function findUnknownNames(data: unknown): Finding[] {
  const root: Spot = { value: data, path: [] };
  const findings: Finding[] = [];
  const namesIn = (section: string): string[] => keysOf(child(root, section));
  const checker = (kind: string, names: string[]): ((use: Spot) => void) => {
    const known = new Set(names);
    return ({ value, path, at }) => {
      if (typeof value !== 'string' || known.has(value)) return;
      // Looking for the nearest name is slow among thousands, and a file this wrong has one cause.
      const message = findings.length < 100 ? unknownWord(kind, value, names) : `unknown ${kind} "${value}"`;
      findings.push({ path, message, at });
    };
  };
  const checkUpstream = checker('upstream', namesIn('upstreams'));
  const checkLimit = checker('limit', namesIn('limits'));

  const checkTier = checker('tier', namesIn('tiers'));
  // Tokens can name consumers that the file does not.
  const checkConsumer = child(child(root, 'auth'), 'jwt').value ? () => {} : checker('consumer', namesIn('consumers'));
  const listeners = itemsOf(child(root, 'listen')).flatMap((listener) => child(listener, 'name').value ?? []);
  const checkListener = checker('listener', listeners.map(String));
  const checkListeners = (owner: Spot, ...conditions: string[]): void => {
    for (const clause of conditions.flatMap((setting) => itemsOf(child(owner, setting))))
      itemsOf(child(clause, 'listener')).forEach(checkListener);
  };
  const checkWithin = (limit: Spot): void => {
    checkListeners(limit, 'when', 'unless');
    const tiers = child(limit, 'tiers');
    for (const name of keysOf(tiers)) checkTier({ value: name, path: [...tiers.path, name], at: 'key' });
    for (const clause of [...itemsOf(child(limit, 'when')), ...itemsOf(child(limit, 'unless'))]) {
      itemsOf(child(clause, 'tier')).forEach(checkTier);
      itemsOf(child(clause, 'consumer')).forEach(checkConsumer);
    }
  };

  valuesOf(child(root, 'limits')).forEach(checkWithin);
  for (const consumer of valuesOf(child(root, 'consumers'))) checkTier(child(consumer, 'tier'));
  const defaults = child(root, 'defaults');
  for (const route of [defaults, ...itemsOf(child(root, 'routes'))]) {
    const upstream = child(route, 'upstream');
    if (typeof upstream.value === 'string' && !looksLikeUrl(upstream.value)) checkUpstream(upstream);
    checkListeners(route, 'when', 'deny', 'allow');
    itemsOf(child(route, 'limits')).forEach(checkLimit);
    itemsOf(child(route, 'limits')).forEach(checkWithin);
    itemsOf(child(route, 'skip_limits')).forEach(checkLimit);
  }
  return findings;
}

export function isMap(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function child({ value, path }: Spot, key: string): Spot {
  return { value: isMap(value) ? value[key] : undefined, path: [...path, key] };
}

function keysOf({ value }: Spot): string[] {
  return isMap(value) ? Object.keys(value) : [];
}

function valuesOf(spot: Spot): Spot[] {
  return keysOf(spot).map((key) => child(spot, key));
}

function itemsOf(spot: Spot): Spot[] {
  if (!Array.isArray(spot.value)) return spot.value === undefined ? [] : [spot];
  return spot.value.map((value: unknown, index) => ({ value, path: [...spot.path, index] }));
}
