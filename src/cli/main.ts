#!/usr/bin/env node
import { readFileSync } from 'node:fs';
import { Command, CommanderError } from 'commander';
import { Failure, InputError } from '../util/errors.js';
import { withoutPasswords } from '../util/secrets.js';
import type { ExplainOptions } from './explain/command.js';
import type { ReplayFlags } from './replay.js';
import type { RunOptions } from './run.js';

const DEFAULT_FILE = 'gateway.yaml';

const { version, description } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8')) as {
  version: string;
  description: string;
};

// Each command is imported only when it is called, so that none pays for another's libraries.
const program = new Command('weir').description(description).version(version).exitOverride();

program
  .command('run')
  .description('run the gateway')
  .argument('[file|url]', 'the config', DEFAULT_FILE)
  .option('--poll <duration>', 'how often to ask a URL for a new config (default: 10s)')
  .option('--state-dir <folder>', "for saved counts and the last good copy of a URL's config (default: .weir)")
  .option('--pid-file <file>', "where to write the process's id, which an upgrade changes")
  .action(async (where: string, options: RunOptions) => (await import('./run.js')).run(where, options));

program
  .command('check')
  .description('check a config, and say what each route allows')
  .argument('[file]', 'the config', DEFAULT_FILE)
  .option('--json', 'print the result as JSON')
  .action(async (file: string, options: { json?: boolean }) => (await import('./check.js')).check(file, options));

program
  .command('explain')
  .description('say what would happen to one request, and why')
  .argument('<file>', 'the config')
  .argument('<method>')
  .argument('<url>', 'a whole URL, or a path')
  .option('-H, --header <line>', "a header, as 'Name: value'; repeat it for more", (line, lines?: string[]) => [
    ...(lines ?? []),
    line,
  ])
  .option('--ip <address>', 'the address that connects', '127.0.0.1')
  .option('--listener <name>', "the listener that it comes in on (default: the one that fits the URL's port or scheme)")
  .option('--live', 'also ask the running gateway for the balances, charging nothing')
  .option('--json', 'print the result as JSON')
  .action(async (file: string, method: string, url: string, options: ExplainOptions) =>
    (await import('./explain/command.js')).explain(file, method, url, options),
  );

program
  .command('replay')
  .description('run access logs through a config, contacting nothing')
  .argument('<file>', 'the config')
  .argument('[log...]', "nginx's, Apache's or Weir's, plain or gzipped; - or none for stdin")
  .option('--against <file>', 'an older config to compare with')
  .option('--service-time <duration>', 'how long each request takes, in place of what the log says')
  .option('--host <name>', 'the host of lines that name none')
  .option('--html <file>', 'also write a page with charts')
  .option('--json', 'print the result as JSON')
  .action(async (file: string, logs: string[], flags: ReplayFlags) =>
    (await import('./replay.js')).replay(file, logs, flags),
  );

program
  .command('schema')
  .description("print the config's JSON Schema")
  .action(async () => (await import('./schema.js')).schema());

program
  .command('demo')
  .description('run a slow sample service with the sample config in front of it')
  .option('--traffic', 'play a flood and some polite clients, for the dashboard to show')
  .action(async (options: { traffic?: boolean }) => (await import('./demo.js')).demo(options));

// The reader of a pipe may leave early, as `head` does.
process.stdout.on('error', () => {});

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2;
  } else if (error instanceof InputError || error instanceof Failure) {
    // A failed start may have left a listener open, so this does not wait for the event loop to empty.
    process.stderr.write(`${withoutPasswords(error.message)}\n`, () =>
      process.exit(error instanceof InputError ? 2 : 1),
    );
  } else {
    throw error;
  }
}
