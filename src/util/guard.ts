/** Something that can be ended by an unexpected error without harm to anything else, such as one request. */
export interface Guarded {
  /** Must not throw. */
  crash(error: unknown): void;
}

/** Runs a step that a timer, a promise or a socket has set off. A throw there would otherwise end the process. */
export function guard(owner: Guarded, step: () => void): void {
  try {
    step();
  } catch (error) {
    owner.crash(error);
  }
}
