import { setFlagsFromString } from 'node:v8';

/**
 * A request's path is many small functions, and letting the compiler inline more of them is worth about 2%.
 * A larger young generation gains nothing here. Call this once all is loaded, as a changed flag voids Node's code cache.
 */
export function tuneRuntime(): void {
  setFlagsFromString('--max-inlined-bytecode-size=1200');
  setFlagsFromString('--max-inlined-bytecode-size-cumulative=3000');
}
