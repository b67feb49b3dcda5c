/**
 * Items in no order, each under a number that is reused once it is removed. For short-lived items this costs the
 * collector far less than a Set, whose outgrown tables keep their items alive into the old generation.
 */
export class Bag<Item> {
  /** Has gaps. */
  readonly items: (Item | undefined)[] = [];
  private readonly gaps: number[] = [];

  add(item: Item): number {
    const index = this.gaps.pop() ?? this.items.length;
    this.items[index] = item;
    return index;
  }

  remove(index: number): void {
    this.items[index] = undefined;
    if (this.gaps.push(index) === this.items.length && this.items.length > 16) this.items.length = this.gaps.length = 0;
  }
}
