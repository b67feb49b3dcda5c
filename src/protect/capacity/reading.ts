const QUANTILES = 11;
/** A few samples can line up by chance. So they must fit well, and only a service too slow to give more is judged so. */
const EVIDENT = { samples: 5, latency: 250, loadVariance: 0.1, slope: 0.7, fit: 0.9 };

/** What became of one request. */
export interface Sample {
  grantedAt: number;
  /** Until its reply's headers, or until it timed out. */
  latency: number;
  /** Requests in progress when it was sent, itself included. */
  load: number;
  failed: boolean;
  /** Whether the limit was what kept the load from being higher. */
  isHeldBack: boolean;
}

/** How the upstream has behaved since the limit last moved. */
export class Reading {
  failures = 0;
  heldBack = 0;
  private readonly successes: Sample[] = [];
  private loadSum = 0;

  constructor(readonly since: number) {}

  get count(): number {
    return this.successes.length + this.failures;
  }

  get load(): number {
    return this.loadSum / this.count;
  }

  get medianLatency(): number {
    return Math.exp(this.quantiles()[QUANTILES >> 1]!);
  }

  add(sample: Sample): void {
    this.loadSum += sample.load;
    if (sample.isHeldBack) this.heldBack++;
    if (sample.failed) this.failures++;
    else this.successes.push(sample);
  }

  /**
   * The logarithm of how much slower this is than `former`, counting failures as slowness. The two are compared
   * quantile by quantile, so a changing mix of fast and slow endpoints cancels out.
   */
  slowdownFrom(former: Reading): number {
    const before = former.quantiles();
    const shifts = this.quantiles().map((value, i) => value - before[i]!);
    // The outer ones are where the boundary between fast and slow endpoints has moved.
    const middle = shifts.sort((a, b) => a - b).slice(2, -2);
    return mean(middle) - Math.log((1 - this.failures / this.count) / (1 - former.failures / former.count));
  }

  /** The upstream's capacity, if within this reading latency plainly rose in step with load. */
  evidentCapacity(): number | undefined {
    const { successes } = this;
    const quickest = Math.min(...successes.map(({ latency }) => latency));
    if (successes.length < EVIDENT.samples || quickest < EVIDENT.latency) return undefined;
    const x = centred(successes.map(({ load }) => Math.log(load)));
    const y = centred(successes.map(logLatency));
    const [xx, xy, yy] = [meanProduct(x, x), meanProduct(x, y), meanProduct(y, y)];
    if (xx < EVIDENT.loadVariance || xy / xx < EVIDENT.slope || xy * xy < EVIDENT.fit * xx * yy) return undefined;
    // Little's law: throughput times the latency of a request that did not queue.
    return quickest * Math.max(...successes.map(({ load, latency }) => load / latency));
  }

  private quantiles(): number[] {
    const values = this.successes.map(logLatency).sort((a, b) => a - b);
    return Array.from({ length: QUANTILES }, (_, i) => values[Math.floor(((i + 0.5) / QUANTILES) * values.length)]!);
  }
}

function logLatency({ latency }: Sample): number {
  return Math.log(Math.max(latency, 0.05));
}

function mean(values: number[]): number {
  return values.reduce((sum, value) => sum + value) / values.length;
}

function centred(values: number[]): number[] {
  const centre = mean(values);
  return values.map((value) => value - centre);
}

function meanProduct(a: number[], b: number[]): number {
  return mean(a.map((value, i) => value * b[i]!));
}
