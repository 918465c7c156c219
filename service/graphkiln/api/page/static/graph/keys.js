// Names boxes for the address, by what stays the same from one visit to the next.
"use strict";

/** A node's name after those of the bodies around it, or else the way to a fold. Empty for none. */
function boxKey(box) {
  const steps = [];
  let each = box;
  for (; each?.parent && !each.node; each = each.parent) {
    if (each.kind !== "range") steps.push(`${each.kind}:${each.title}`);
    else if (box.kind === "range") steps.push(`range:${each.parent.children.indexOf(each)}`);
  }
  for (let node = each?.node; node; node = node.parent) steps.push(node.name, node.body);
  return steps.filter(Boolean).reverse().join(">");
}

function boxWithKey(root, key) {
  return (key && boxesIn(root).find((box) => boxKey(box) === key)) || null;
}
