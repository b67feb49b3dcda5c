import { Failure, messageOf } from './errors.js';
import { formatDuration } from './units.js';

/** A request has a method and an answer does not. An id of 0 asks for no answer. */
type Message =
  | [id: number, method: string, args: unknown[]]
  | [id: number, method: null, error: string | undefined, result: unknown];

type Methods<Api> = { [Name in keyof Api]: (...args: never[]) => unknown };

/** The other process has not answered in time. */
export class NoAnswer extends Failure {}

/** Calls between two processes. What is sent in one iteration of the event loop goes as one message, in order. */
export class Channel<Far extends Methods<Far>> {
  private outbox: Message[] = [];
  private readonly pending = new Map<number, { resolve: (result: never) => void; reject: (error: Error) => void }>();
  private asked = 0;
  private isClosed = false;

  /** @param near what the other side may call */
  constructor(
    private readonly transmit: (messages: unknown[]) => void,
    private readonly near: object,
  ) {}

  /** Rejects with a Failure if the other side throws, or is gone. */
  ask<Name extends keyof Far & string>(
    method: Name,
    ...args: Parameters<Far[Name]>
  ): Promise<Awaited<ReturnType<Far[Name]>>> {
    if (this.isClosed) return Promise.reject(new Failure('the other process has ended'));
    this.post([++this.asked, method, args]);
    return new Promise((resolve, reject) => this.pending.set(this.asked, { resolve, reject }));
  }

  /** Like `ask`, but rejects with NoAnswer after `timeout`. */
  askWithin<Name extends keyof Far & string>(
    timeout: number,
    method: Name,
    ...args: Parameters<Far[Name]>
  ): Promise<Awaited<ReturnType<Far[Name]>>> {
    const answer = this.ask(method, ...args);
    const id = this.asked;
    const timer = setTimeout(() => {
      this.pending.get(id)?.reject(new NoAnswer(`a worker did not answer within ${formatDuration(timeout)}`));
      this.pending.delete(id);
    }, timeout);
    return answer.finally(() => clearTimeout(timer));
  }

  tell<Name extends keyof Far & string>(method: Name, ...args: Parameters<Far[Name]>): void {
    this.post([0, method, args]);
  }

  receive(messages: unknown[]): void {
    for (const message of messages as Message[]) {
      if (message[1] !== null) this.serve(...message);
      else this.settle(message[0], message[2], message[3]);
    }
  }

  close(): void {
    this.isClosed = true;
    for (const id of this.pending.keys()) this.settle(id, 'the other process has ended', undefined);
  }

  private serve(id: number, method: string, args: unknown[]): void {
    const result = new Promise((resolve) =>
      resolve((this.near as Record<string, (...args: unknown[]) => unknown>)[method]!(...args)),
    );
    // Nobody awaits the result of a `tell`, and a throw in one must not end this process.
    if (id === 0) return void result.catch((error) => process.emitWarning(`${method} failed: ${messageOf(error)}`));
    result.then(
      (value) => this.post([id, null, undefined, value]),
      (error) => this.post([id, null, messageOf(error), undefined]),
    );
  }

  private settle(id: number, error: string | undefined, result: unknown): void {
    const waiter = this.pending.get(id);
    this.pending.delete(id);
    // JSON turns undefined into null.
    if (typeof error !== 'string') waiter?.resolve(result as never);
    else waiter?.reject(new Failure(error));
  }

  private post(message: Message): void {
    if (this.outbox.push(message) > 1) return;
    setImmediate(() => {
      const messages = this.outbox;
      this.outbox = [];
      if (!this.isClosed) this.transmit(messages);
    });
  }
}
