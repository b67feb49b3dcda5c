const HIDDEN = '(hidden)';

/** Hides the `user:password@` of every URL in `text`, even of one that is malformed or lacks its scheme. */
export function withoutPasswords(text: string): string {
  return text.includes('@') ? text.replace(/[^\s"']+/g, hideUserInfo) : text;
}

function hideUserInfo(word: string): string {
  const at = word.lastIndexOf('@');
  const scheme = word.lastIndexOf('://', word.indexOf('@'));
  // In a bare path, a colon and an @ are ordinary characters.
  if (at < 0 || (scheme < 0 && word.startsWith('/'))) return word;
  const start = scheme < 0 ? 0 : scheme + '://'.length;
  return word.slice(start, at).includes(':') ? word.slice(0, start) + HIDDEN + word.slice(at) : word;
}
