// The edges between the boxes on view, and the fewer that are always drawn.
"use strict";

const FEW_LINKS = 4;

/** The edges among `boxes`, with each node replaced by the innermost of them that holds it. */
function linksAmong(boxes, unfolding) {
  const holders = new Map();
  for (const box of boxes) {
    const inside = [box];
    for (const each of inside) {
      if (each.node) holders.set(each.node, box);
      if (!unfolding.isOpen(box)) inside.push(...each.children);
    }
  }
  const links = new Map();
  for (const [node, to] of holders) {
    for (const input of node.inputs) addLink(links, holders.get(input.node), to, true);
    for (const awaited of node.waits) addLink(links, holders.get(awaited), to, false);
  }
  return [...links.values()];
}

function addLink(links, from, to, carriesData) {
  if (!from || from === to) return;
  const id = `${from.id}-${to.id}`;
  if (!links.has(id)) links.set(id, { id, from, to, carriesData });
  links.get(id).carriesData ||= carriesData;
}

/** Moves the ends of each link outward until they lie in one box. */
function linksBetweenSiblings(links) {
  const lifted = new Map();
  for (let { from, to, carriesData } of links) {
    while (from.parent !== to.parent) {
      if (from.depth > to.depth) from = from.parent;
      else to = to.parent;
    }
    addLink(lifted, from, to, carriesData);
  }
  return [...lifted.values()];
}

/** Leaves out links that only order, or that leave a hub, if a longer way joins the same boxes. */
function withoutClutter(links) {
  const leaving = Map.groupBy(links, (link) => link.from);
  const kept = new Set(links);
  function hasDetour(link) {
    const reached = new Set([link.from]);
    for (const box of reached) {
      for (const next of leaving.get(box) ?? [])
        if (next !== link && kept.has(next)) reached.add(next.to);
    }
    return reached.has(link.to);
  }
  const ordering = links.filter((link) => !link.carriesData);
  const fromHubs = links.filter(
    (link) => link.carriesData && leaving.get(link.from).length > FEW_LINKS,
  );
  for (const link of [...ordering, ...fromHubs]) if (hasDetour(link)) kept.delete(link);
  return [...kept];
}
