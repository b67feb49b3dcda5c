import { detached } from '../../util/text.js';

/** A length, and room for any address or digest. */
const CELL = 32;
const TOO_LONG = 0xff;

/** The text of the key at each index. Most are kept as bytes, so adding and removing them makes no garbage. */
export class KeyCells {
  private bytes = new Uint8Array(8 * CELL);
  private readonly long: (string | undefined)[] = [];

  set(index: number, key: string): void {
    const start = index * CELL;
    if (start === this.bytes.length) this.bytes = doubled(this.bytes, Uint8Array);
    let fits = key.length < CELL;
    for (let i = 0; fits && i < key.length; i++) fits = (this.bytes[start + 1 + i] = key.charCodeAt(i)) <= 0xff;
    this.bytes[start] = fits ? key.length : TOO_LONG;
    if (!fits) this.long[index] = detached(key);
  }

  clear(index: number): void {
    if (this.bytes[index * CELL] === TOO_LONG) this.long[index] = undefined;
  }

  holds(index: number, key: string): boolean {
    const { bytes } = this;
    const start = index * CELL;
    if (bytes[start] === TOO_LONG) return this.long[index] === key;
    if (bytes[start] !== key.length) return false;
    for (let i = 0; i < key.length; i++) if (bytes[start + 1 + i] !== key.charCodeAt(i)) return false;
    return true;
  }

  get(index: number): string {
    const start = index * CELL;
    const length = this.bytes[start]!;
    return length === TOO_LONG
      ? this.long[index]!
      : Buffer.from(this.bytes.buffer, start + 1, length).toString('latin1');
  }
}

export function doubled<A extends Uint8Array | Int32Array | Float64Array>(
  array: A,
  Kind: new (length: number) => A,
): A {
  const larger = new Kind(array.length * 2);
  larger.set(array);
  return larger;
}
