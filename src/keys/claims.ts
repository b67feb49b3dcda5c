export type Claims = Record<string, unknown>;

/** Who a request is authenticated as. */
export interface Identity {
  consumer: string;
  tier: string | undefined;
  claims: Claims | undefined;
}

export function claimText(claims: Claims | undefined, name: string): string | undefined {
  const claim = claimAt(claims, name);
  if (claim === undefined || claim === null || claim === '') return undefined;
  return typeof claim === 'string' ? claim : JSON.stringify(claim);
}

/** A dot may belong to a name, as in a URL, or lead into an object. The longest name that exists is taken. */
function claimAt(claims: unknown, path: string): unknown {
  if (typeof claims !== 'object' || !claims) return undefined;
  for (let end = path.length; end > 0; end = path.lastIndexOf('.', end - 1)) {
    const name = path.slice(0, end);
    if (!Object.hasOwn(claims, name)) continue;
    const value = (claims as Claims)[name];
    const claim = end === path.length ? value : claimAt(value, path.slice(end + 1));
    if (claim !== undefined) return claim;
  }
  return undefined;
}
