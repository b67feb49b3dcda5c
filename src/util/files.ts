import { mkdir, open, rename, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { codeOf, messageOf } from './errors.js';

/** After a crash or a power cut, the file is either as it was or whole. Only its owner can read it. */
export async function writeAtomically(file: string, content: string | Iterable<string>): Promise<void> {
  await mkdir(dirname(file), { recursive: true });
  const draft = await open(`${file}.new`, 'w', 0o600);
  try {
    await writeFile(draft, content);
    await draft.sync();
  } finally {
    await draft.close();
  }
  await rename(`${file}.new`, file);
}

export function whyUnreadable(error: unknown): string {
  return { ENOENT: 'there is no such file', EISDIR: 'it is a folder' }[codeOf(error) ?? ''] ?? messageOf(error);
}
