// Which boxes are open. It keeps the number on view small enough to lay out at once.
"use strict";

const MOST_BOXES = 250;
const BOXES_AT_FIRST = 20;

class Unfolding {
  constructor(root) {
    this.root = root;
    this.reset();
  }

  /** Opens one level after another, for as long as the picture stays small. */
  reset() {
    /** The box whose contents are drawn: the root, unless the way to a node is too long to show. */
    this.top = this.root;
    /** The longest unused comes first. */
    this.opened = new Set([this.root]);
    let level = this.root.children;
    let count = level.length;
    while (level.length) {
      const folds = level.filter((box) => box.children.length && box.kind !== "ends");
      level = folds.flatMap((box) => box.children);
      // A lone fold says little, so it may show all that it has.
      const limit =
        folds.length === 1 && count <= FEW_ENDS ? count + MOST_CHILDREN : BOXES_AT_FIRST;
      count += level.length;
      if (count > limit) break;
      for (const box of folds) this.opened.add(box);
    }
  }

  isOpen(box) {
    return this.opened.has(box);
  }

  /** The boxes on view, each before its children. */
  shown() {
    const shown = [];
    const pending = this.top.children.toReversed();
    while (pending.length) {
      const box = pending.pop();
      shown.push(box);
      if (this.isOpen(box)) pending.push(...box.children.toReversed());
    }
    return shown;
  }

  close(box) {
    this.opened.delete(box);
  }

  /** Opens a box and those around it, and makes room by closing others. */
  open(box) {
    const path = new Set();
    let count = 0;
    for (const each of [box, ...ancestorsOf(box)]) {
      count += each.children.length;
      if (count > MOST_BOXES) break;
      path.add(each);
      this.top = each;
      this.opened.delete(each);
      this.opened.add(each);
    }
    for (const other of this.opened) {
      if (this.shown().length <= MOST_BOXES) break;
      if (!path.has(other)) this.close(other);
    }
  }
}
