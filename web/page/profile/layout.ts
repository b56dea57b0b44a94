// Where each frame of a flame graph lies.

import { Role, type Tree } from "../api";
import { at, hash } from "../lists";

/** Links are positions, where 0 is none. */
export class Layout {
  readonly depth: Int32Array;
  /** In the unit of the values. */
  readonly left: Float64Array;
  readonly firstChild: Int32Array;
  readonly nextSibling: Int32Array;
  readonly nameHashes: number[];
  /** Of the names from the root on, so that a frame is found again in another answer. */
  readonly pathHash: Uint32Array;

  constructor(readonly tree: Tree) {
    const count = tree.name.length;
    [this.depth, this.firstChild, this.nextSibling] = [
      new Int32Array(count),
      new Int32Array(count),
      new Int32Array(count),
    ];
    [this.left, this.pathHash, this.nameHashes] = [
      new Float64Array(count),
      new Uint32Array(count),
      tree.names.map(hash),
    ];
    const [used, lastChild] = [new Float64Array(count), new Int32Array(count)];
    for (let node = 1; node < count; node++) {
      const parent = at(tree.parent, node);
      this.depth[node] = at(this.depth, parent) + 1;
      this.left[node] = at(this.left, parent) + at(used, parent);
      this.pathHash[node] =
        Math.imul(at(this.pathHash, parent), 0x9e3779b1) + at(this.nameHashes, at(tree.name, node));
      used[parent] = at(used, parent) + at(tree.value, node);
      if (at(lastChild, parent)) this.nextSibling[at(lastChild, parent)] = node;
      else this.firstChild[parent] = node;
      lastChild[parent] = node;
    }
  }

  name(node: number): string {
    return at(this.tree.names, at(this.tree.name, node));
  }

  isFunction(node: number): boolean {
    return at(this.tree.role, node) !== Role.Marker;
  }

  key(node: number): string {
    return node === 0 ? "" : at(this.pathHash, node).toString(36);
  }

  /** The root, if no frame has the key. */
  find(key: string): number {
    return Math.max(this.pathHash.indexOf(parseInt(key, 36)), 0);
  }

  children(node: number): number[] {
    const found = [];
    for (let child = at(this.firstChild, node); child; child = at(this.nextSibling, child)) found.push(child);
    return found;
  }

  /** `top`, its callers, and the frames under it that are at least so wide. */
  visible(top: number, narrowest: number): number[] {
    const found = [top];
    for (const node of found) {
      for (let child = at(this.firstChild, node); child; child = at(this.nextSibling, child)) {
        if (at(this.tree.value, child) >= narrowest) found.push(child);
      }
    }
    for (let node = top; node; node = at(this.tree.parent, node)) found.push(at(this.tree.parent, node));
    return found;
  }

  /** Which names match, and the width of the outermost frames that have one. */
  search(pattern: RegExp): { names: boolean[]; value: number } {
    const { tree } = this;
    const [names, isInside] = [tree.names.map((it) => pattern.test(it)), new Uint8Array(tree.name.length)];
    let value = 0;
    for (let node = 1; node < isInside.length; node++) {
      const [isMatch, isUnder] = [
        at(names, at(tree.name, node)) && this.isFunction(node),
        at(isInside, at(tree.parent, node)),
      ];
      if (isMatch && !isUnder) value += at(tree.value, node);
      isInside[node] = isUnder || Number(isMatch);
    }
    return { names, value };
  }
}
