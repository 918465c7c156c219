// Finds each node of the graph before a pass in the graph after it, even if it has moved.
"use strict";

/** Gives the nodes that are in both graphs each other as `partner`. */
function pairNodes(before, after) {
  const inside = Map.groupBy([...before, ...after], (node) => node.parent);
  const childrenOf = (node) => inside.get(node) ?? [];
  const pending = [[before, after].map((nodes) => nodes.filter((node) => !node.parent))];

  /** Pairs nodes with equal keys, and returns the rest. */
  function pair([olds, news], oldKey, newKey = oldKey) {
    const waiting = Map.groupBy(news.toReversed(), newKey);
    for (const old of olds) {
      const partner = waiting.get(oldKey(old))?.pop();
      if (!partner) continue;
      [old.partner, partner.partner] = [partner, old];
      if (inside.has(old)) pending.push([childrenOf(old), childrenOf(partner)]);
    }
    return [olds, news].map(unpaired);
  }

  const unpaired = (nodes) => nodes.filter((node) => !node.partner);
  const byPlace = (node) => JSON.stringify([node.body, node.name]);
  // A call is the same call whichever op makes it.
  const byPlaceAndOp = (node) => byPlace(node) + (inside.has(node) ? "" : node.op);
  const byOp = (node) => `${node.op} ${node.name}`;
  const asInlined = (node) => `${node.op} ${inlinedName(node)}`;

  for (const siblings of pending) {
    let level = pair(siblings, byPlaceAndOp);
    let rest = level;
    // The body of a call that only one graph has may hold what the other graph has in the open.
    while (level.some((nodes) => nodes.length)) {
      level = level.map((nodes) => unpaired(nodes).flatMap(childrenOf));
      rest = rest.map((nodes, side) => nodes.concat(level[side]));
      rest = pair(pair(rest, byOp), asInlined, byOp);
    }
    // Last, since a node that has moved may leave a stand-in of its name.
    pair(siblings.map(unpaired), byPlace);
  }
}

/** The name that a node gets once the calls around it that have gone are inlined. */
function inlinedName(node) {
  let { name } = node;
  for (let call = node.parent; call && !call.partner; call = call.parent)
    name = `${call.name}/${name}`;
  return name;
}
