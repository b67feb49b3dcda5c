import { nearest } from '../../util/text.js';

export type Environment = Readonly<Record<string, string | undefined>>;

const UNBRACED = /(^|\s)\$[A-Za-z_]\w*$/;
const VARIABLE = /\$\$\{|(?<=^|\s)\$\$(?=[A-Za-z_]\w*$)|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}|\$\{/g;

/** Fills in `${NAME}` and `${NAME:-default}`, as a shell does. `$${` stands for a literal `${`. */
export function fillVariables(text: string, env: Environment, report: (message: string) => void): string {
  // Taken as text, a forgotten pair of braces would make a key or a secret that anyone can guess.
  if (UNBRACED.test(text))
    report(
      'a variable needs braces, as ${NAME}; for a fact of the request use { from: ip }, and for a literal $ write $$',
    );
  if (!text.includes('$')) return text;
  return text.replace(VARIABLE, (written, name?: string, fallback?: string) => {
    if (written === '$${' || written === '$$') return written.slice(1);
    if (name === undefined) {
      report('write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${');
      return written;
    }
    const set = Object.hasOwn(env, name) ? env[name] : undefined;
    const value = fallback === undefined ? set : set || fallback;
    if (value !== undefined) return value;
    const similar = nearest(name, Object.keys(env));
    const mend = similar ? `did you mean ${similar}?` : `set it, or write \${${name}:-default}`;
    report(`the environment variable ${name} is not set; ${mend}`);
    return written;
  });
}
