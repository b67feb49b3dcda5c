const HIDDEN = '(hidden)';

/** Hides the `user:password@` of every URL in `text`, even of one that is malformed or lacks its scheme. */
export function withoutPasswords(text: string): string {
  return text.includes('@') ? text.replace(/\S+/g, hideUserInfo) : text;
}

function hideUserInfo(word: string): string {
  const at = word.lastIndexOf('@');
  const slashes = word.indexOf('//');
  const hasSlashes = slashes >= 0 && slashes < word.indexOf(':', slashes) && word.indexOf(':', slashes) < at;
  // In a bare path, a colon and an @ are ordinary characters.
  if (at < 0 || (!hasSlashes && word.startsWith('/')) || (!hasSlashes && word.includes('://'))) return word;
  const start = hasSlashes ? slashes + '//'.length : Number(word.startsWith('"'));
  return word.slice(start, at).includes(':') ? word.slice(0, start) + HIDDEN + word.slice(at) : word;
}
