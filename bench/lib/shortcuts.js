// Copies of the build, each with one use of an undocumented internal replaced by the documented way.
import { cpSync, existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { benchPath, scratch } from './processes.js';

export const SHORTCUTS = {
  'res._header': [
    ['downstream/http1/stream.js', 'writeWhole(res, head, body);', "writeHead(res, head), res.end(body, 'latin1');"],
  ],
  'req.headers': [['downstream/http1/incoming.js', 'get headers()', 'get unused()']],
  'req._dump': [
    ['downstream/http1/incoming.js', '_dump()', 'unused()'],
    ['downstream/http1/incoming.js', 'get readableEnded()', 'get alsoUnused()'],
    ['downstream/http1/incoming.js', 'this.bodyLength !== 0 && ', ''],
  ],
  'socket.read': [['upstream/transport/direct-reader.js', 'socket.read = ', 'this.unused = ']],
};

/** Returns the copy's dist/. */
export function buildWithout(shortcut) {
  const root = join(scratch, `without-${shortcut}`);
  const dist = join(root, 'dist');
  if (existsSync(dist)) return dist;
  for (const name of ['dist', 'package.json']) cpSync(benchPath(`../${name}`), join(root, name), { recursive: true });
  symlinkSync(benchPath('../node_modules'), join(root, 'node_modules'));
  for (const [file, from, to] of SHORTCUTS[shortcut]) {
    const text = readFileSync(join(dist, file), 'utf8');
    const edited = text.replace(from, to);
    if (edited === text) throw new Error(`${file} no longer has ${from}`);
    writeFileSync(join(dist, file), edited);
  }
  return dist;
}
