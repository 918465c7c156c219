// Finds what a pass did, by comparing the graphs before and after it.
"use strict";

const CHANGE_SIGNS = { added: "+", removed: "−", changed: "~" };

/** Sets `change` on the nodes that differ, and returns `{change, before, after}` for each. */
function markChanges(nodesBefore, nodesAfter) {
  const identities = new Map();
  const [before, after] = [nodesBefore, nodesAfter].map((nodes) => byIdentity(nodes, identities));
  const changes = [];
  for (const identity of identities.values()) {
    const pair = { before: before.get(identity), after: after.get(identity) };
    const change = changeBetween(pair.before, pair.after);
    if (!change) continue;
    for (const node of Object.values(pair)) if (node) node.change = change;
    changes.push({ change, ...pair });
  }
  return changes;
}

/** A name is unique only within a body, so each place gets a number that both graphs share. */
function byIdentity(nodes, identities) {
  for (const node of nodes) {
    const place = JSON.stringify([node.parent?.identity, node.body, node.name]);
    if (!identities.has(place)) identities.set(place, identities.size);
    node.identity = identities.get(place);
  }
  return new Map(nodes.map((node) => [node.identity, node]));
}

function changeBetween(before, after) {
  if (!before) return "added";
  if (!after) return "removed";
  return signature(before) === signature(after) ? null : "changed";
}

function signature(node) {
  const inputs = node.inputs.map((input) => [input.node.identity, input.output]);
  const waits = node.waits.map((each) => each.identity).sort();
  return JSON.stringify([node.op, node.device, node.cluster, inputs, waits]);
}
