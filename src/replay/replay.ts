import { Failure } from '../util/errors.js';
import { printable } from '../util/text.js';
import { TopKeys } from '../util/collections/top-keys.js';
import type { Config } from '../config/model.js';
import type { Outcome } from '../engine/record.js';
import { clientKey } from '../keys/sources.js';
import type { Logs } from './logs.js';
import { Simulation, type Assumptions } from './simulation.js';
import { clientsOf, outcomeOf, reportOf, type Report } from './report.js';
import { TRACKED_CLIENTS } from './tally.js';

export interface ReplayOptions extends Assumptions {
  against?: Config;
  onProgress?: (requests: number) => void;
}

/** Which requests one config refuses and another does not. */
class Difference {
  newlyRefused = 0;
  noLongerRefused = 0;
  readonly clients = new TopKeys(TRACKED_CLIENTS);

  /** Two listeners, for one request under the new config and under the old. Either may be called first. */
  watch(): [(outcome: Outcome) => void, (outcome: Outcome) => void] {
    let [now, before]: (Outcome | undefined)[] = [];
    const compare = (): void => {
      if (!now || !before || !now.problem === !before.problem) return;
      if (before.problem) return void this.noLongerRefused++;
      this.newlyRefused++;
      this.clients.add(clientKey(now.request));
    };
    return [(outcome) => ((now = outcome), compare()), (outcome) => ((before = outcome), compare())];
  }
}

/** @throws Failure if a log cannot be read, or holds no request */
export async function replay(config: Config, logs: Logs, options: ReplayOptions): Promise<Report> {
  const simulation = new Simulation(config, options);
  const former = options.against && new Simulation(options.against, options);
  const difference = new Difference();
  const span: [number, number] = [Infinity, -Infinity];
  await logs.forEach(
    (entry) => {
      span[0] = Math.min(span[0], entry.time);
      span[1] = Math.max(span[1], entry.time);
      const listeners = former && difference.watch();
      simulation.play(entry, listeners?.[0]);
      former?.play(entry, listeners![1]);
    },
    () => options.onProgress?.(simulation.tally.total.requests),
  );
  if (simulation.start === undefined) throw nothingToReplay(logs);
  simulation.finish();
  former?.finish();

  const report = reportOf(simulation, logs, span, options);
  const { newlyRefused: newly_refused, noLongerRefused: no_longer_refused, clients } = difference;
  if (former)
    report.against = { ...outcomeOf(former), newly_refused, no_longer_refused, most_newly_refused: clientsOf(clients) };
  return report;
}

function nothingToReplay({ skipped }: Logs): Failure {
  const examples = [...skipped.values()].map(
    ({ reason, examples: [first] }) => `${first!.file}:${first!.line}: ${reason}: ${printable(first!.text)}`,
  );
  if (examples.length === 0) return new Failure('The log is empty.');
  return new Failure(
    ["No line is in nginx's or Apache's common or combined format, or in Weir's own.", ...examples].join('\n'),
  );
}
