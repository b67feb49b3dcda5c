import type { Upstream } from '../../config/model.js';

/** What is remembered of an upstream, to know it again under another name. */
export interface UpstreamRecord {
  name: string;
  id: string;
  targets: string[];
}

/** Gives each upstream the id of the known one with its name, or failing that, of one that had one of its targets. */
export function matchUpstreams(known: readonly UpstreamRecord[], upstreams: readonly Upstream[]): UpstreamRecord[] {
  const names = new Set(upstreams.map(({ name }) => name));
  const byName = new Map(known.map((record) => [record.name, record.id]));
  const taken = new Set(known.flatMap(({ name, id }) => (names.has(name) ? id : [])));
  const byTarget = new Map(
    known.flatMap(({ id, targets }) => (taken.has(id) ? [] : targets.map((url) => [url, id] as const))),
  );
  return upstreams.map(({ name, url }) => {
    const targets = url.map((target) => target.url);
    let id = byName.get(name);
    if (id === undefined) {
      id = targets.map((target) => byTarget.get(target)).find((former) => former && !taken.has(former)) ?? name;
      while (taken.has(id)) id += '+';
      taken.add(id);
    }
    return { name, id, targets };
  });
}
