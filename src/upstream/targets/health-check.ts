import { grpcCodeIn, type GrpcCode } from '../../http/grpc.js';
import type { RawHeaders } from '../../http/headers.js';
import { messageOf } from '../../util/errors.js';
import type { Connection, Receiver } from '../transport/connection.js';
import { isOwnShortage } from '../transport/dialer.js';
import { GRPC_HEALTH_HEADERS, healthRequest, saysServing } from './grpc-health.js';
import type { CheckResult } from './health.js';

export interface CheckRequest {
  path: string;
  host: string;
  /** Set for a check by gRPC's own protocol. */
  service: string | undefined;
  dueAt: number;
}

/** One health check of one target. With no request to send, connecting is enough. */
export class HealthCheck implements Receiver {
  private connection: Connection | undefined;
  private isReused = false;
  private status: number | undefined;
  private grpcCode: GrpcCode | undefined;
  private start = Buffer.alloc(0);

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
    const { path, host, service } = this.request;
    const headers = ['Host', host, 'User-Agent', 'weir-health-check'];
    if (service === undefined) return connection.send({ method: 'GET', path, headers, body: null }, this);
    connection.send(
      { method: 'POST', path, headers: [...headers, ...GRPC_HEALTH_HEADERS], body: healthRequest(service) },
      this,
    );
  }

  skip(): void {
    this.conclude({ outcome: 'skipped' });
  }

  sending(): void {
    this.connection!.deadline.set(this.request!.dueAt);
  }

  progressed(): void {}

  head(status: number, _reason: string, headers: RawHeaders): void {
    this.status = status;
    this.grpcCode = grpcCodeIn(headers);
  }

  data(chunk: Buffer): boolean {
    if (this.start.length < 16) this.start = Buffer.concat([this.start, chunk.subarray(0, 16)]);
    return true;
  }

  ended(trailers: RawHeaders): void {
    const cause = this.status! >= 400 ? `status ${this.status}` : this.grpcFault(grpcCodeIn(trailers) ?? this.grpcCode);
    this.conclude(cause ? { outcome: 'unwell', cause } : { outcome: 'passed' });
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

  private grpcFault(code: GrpcCode | undefined): string | undefined {
    if (this.request?.service === undefined) return undefined;
    return code !== 'OK' ? `gRPC status ${code ?? 'none'}` : saysServing(this.start) ? undefined : 'it is not serving';
  }

  private conclude(result: CheckResult): void {
    const { done } = this;
    this.done = undefined;
    this.connection?.close();
    done?.(result);
  }
}
