import { messageOf } from '../../util/errors.js';
import type { Connection, Receiver } from '../transport/connection.js';
import { isOwnShortage } from '../transport/dialer.js';
import type { CheckResult } from './health.js';

export interface CheckRequest {
  path: string;
  host: string;
  dueAt: number;
}

/** One health check of one target. With no request to send, connecting is enough. */
export class HealthCheck implements Receiver {
  private connection: Connection | undefined;
  private isReused = false;
  private status: number | undefined;

  constructor(
    private readonly request: CheckRequest | undefined,
    private done: ((result: CheckResult) => void) | undefined,
  ) {}

  run(connection: Connection | Error, isReused: boolean): void {
    if (connection instanceof Error) {
      return isOwnShortage(connection) ? this.skip() : this.failed(connection);
    }
    [this.connection, this.isReused] = [connection, isReused];
    if (!this.request || !this.done) return this.conclude({ outcome: 'passed' });
    const { path, host } = this.request;
    const headers = ['Host', host, 'User-Agent', 'weir-health-check'];
    connection.send({ method: 'GET', path, headers, body: null }, this);
  }

  skip(): void {
    this.conclude({ outcome: 'skipped' });
  }

  sending(): void {
    this.connection!.deadline.set(this.request!.dueAt);
  }

  progressed(): void {}

  head(status: number): void {
    this.status = status;
  }

  data(): boolean {
    return true;
  }

  ended(): void {
    this.conclude(this.status! < 400 ? { outcome: 'passed' } : { outcome: 'unwell', cause: `status ${this.status}` });
  }

  released(): void {}

  crash(): void {
    this.skip();
  }

  failed(error: Error): void {
    // A kept-alive connection may have closed unnoticed.
    if (this.isReused && this.status === undefined) this.skip();
    else this.conclude({ outcome: 'unreachable', cause: messageOf(error) });
  }

  timedOut(): void {
    this.conclude({ outcome: 'silent', cause: 'no reply in time' });
  }

  private conclude(result: CheckResult): void {
    const { done } = this;
    this.done = undefined;
    this.connection?.close();
    done?.(result);
  }
}
