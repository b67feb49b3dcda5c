import type { Clock } from '../../util/time/clock.js';
import type { Link } from './link.js';
import { decode, encode, keyOf, OPS, type Operation } from './wire.js';

/** Keeps one script run to about a millisecond. */
const MOST_OPERATIONS = 200;

interface Batch {
  operations: Operation[];
  answered: Promise<void>;
  settle: (answer: Promise<void>) => void;
}

/** Sends the operations of one event loop iteration in one call, or in a Cluster, in one call for each hash tag. */
export class Batcher {
  private readonly open = new Map<string, Batch>();

  constructor(
    private readonly link: Link,
    private readonly clock: Clock,
  ) {}

  /** Resolves once the answers are in the charges. If it rejects, none of them is paid. */
  run(tag: string, operations: readonly Operation[]): Promise<void> {
    let batch = this.open.get(tag);
    if (batch && batch.operations.length + operations.length > MOST_OPERATIONS) batch = void this.send(tag, batch);
    if (!batch) {
      if (this.open.size === 0) setImmediate(() => this.flush());
      let settle!: Batch['settle'];
      const answered = new Promise<void>((resolve) => (settle = resolve));
      this.open.set(tag, (batch = { operations: [], answered, settle }));
    }
    batch.operations.push(...operations);
    return batch.answered;
  }

  flush(): void {
    for (const [tag, batch] of this.open) this.send(tag, batch);
  }

  private send(tag: string, { operations, settle }: Batch): void {
    this.open.delete(tag);
    const answered = this.link.call(
      (deadline) => this.execute(operations, deadline),
      (answers) => this.undo(operations, answers),
    );
    settle(answered.then((answers) => operations.forEach(({ charge }, index) => decode(answers, index, charge))));
  }

  private execute(operations: readonly Operation[], deadline: number): Promise<Buffer> {
    const { client, keyPrefix, owner } = this.link;
    const keys = operations.map(({ charge }) => keyOf(keyPrefix, charge));
    return client.chargesBuffer(keys.length, ...keys, deadline, owner, encode(operations, this.clock.wall()));
  }

  /** The requests were decided without these answers, so whatever Redis took for them is owed back. */
  private async undo(operations: readonly Operation[], answers: Buffer): Promise<void> {
    const refunds = operations.flatMap(({ charge }, index) => {
      const receipt = charge.copy();
      decode(answers, index, receipt);
      return receipt.paid ? { op: OPS.refund, charge: receipt } : [];
    });
    if (refunds.length > 0) await this.link.tell((deadline) => this.execute(refunds, deadline));
  }
}
