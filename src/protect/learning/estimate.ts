/** How many recent samples an estimate rests on. */
const MEMORY = 16;

/** The mean of recent durations, and how far they stray from it. */
export class Estimate {
  samples = 0;
  mean = 0;
  deviation = 0;

  add(sample: number): void {
    this.samples = Math.min(this.samples + 1, MEMORY);
    if (this.samples > 1) this.deviation += (Math.abs(sample - this.mean) - this.deviation) / (this.samples - 1);
    this.mean += (sample - this.mean) / this.samples;
  }

  restartFrom(sample: number): void {
    this.samples = this.deviation = 0;
    this.add(sample);
  }
}
