import { has, SOURCES, type KeyPart, type KeySubject } from './sources.js';
import { addressKey, joinParts, showable } from './syntax.js';

export function valueOf({ source, name }: KeyPart, subject: KeySubject): string | undefined {
  return SOURCES[source].read(subject, name);
}

/** The counter that a request is counted under. A part that it lacks is replaced by its address. */
export function keyOf(parts: readonly KeyPart[], subject: KeySubject): string {
  let key = '';
  for (const part of parts) {
    const source = SOURCES[part.source];
    const value = source.read(subject, part.name);
    const spelt =
      value === undefined ? addressKey(subject.request.ip) : (source.spell?.(value, subject) ?? showable(value));
    key = joinParts(key, spelt);
  }
  return key;
}

export function lacksKey(parts: readonly KeyPart[], subject: KeySubject): boolean {
  return parts.some((part) => valueOf(part, subject) === undefined);
}

/** The counter for a request that fails authentication. It goes by the address, whatever `parts` names. */
export function keyOfAddress(parts: readonly KeyPart[], ip: string): string {
  return parts.every((part) => has(part, 'address')) ? parts.reduce((key) => joinParts(key, ip), '') : addressKey(ip);
}
