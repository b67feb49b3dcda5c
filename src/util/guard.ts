/** Something that can be ended by an unexpected error without harm to anything else, such as one request. */
export interface Guarded {
  /** Must not throw. */
  crash(error: unknown): void;
}

/**
 * Runs a step that a timer, a promise or a socket has set off. A throw there would otherwise end the process. `step`
 * receives the owner, so that hot paths can pass a plain function and allocate no closure.
 */
export function guard<Owner extends Guarded>(owner: Owner, step: (owner: Owner) => void): void {
  try {
    step(owner);
  } catch (error) {
    owner.crash(error);
  }
}
