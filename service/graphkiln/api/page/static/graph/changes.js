// Says what a pass did, by comparing the graphs before and after it.
"use strict";

const CHANGE_SIGNS = { moved: "→", changed: "~", removed: "−", added: "+" };

/** Sets `change` and `differences` on the nodes that differ, and returns one node for each change. */
function markChanges(before, after) {
  pairNodes(before, after);
  for (const node of before) {
    if (!node.partner) continue;
    const move = moveOf(node, node.partner);
    const differences = [move, ...differencesOf(node, node.partner, move)].filter(Boolean);
    if (!differences.length) continue;
    for (const each of [node, node.partner])
      Object.assign(each, { change: move ? "moved" : "changed", differences });
  }
  const alone = (nodes, change, text) =>
    nodes
      .filter((node) => !node.partner)
      .map((node) => Object.assign(node, { change, differences: [text] }));
  return [
    ...after.filter((node) => node.change === "moved"),
    ...after.filter((node) => node.change === "changed"),
    ...alone(before, "removed", "Removed"),
    ...alone(after, "added", "Added"),
  ];
}

function moveOf(old, now) {
  if (old.parent ? now.parent && old.parent.partner === now.parent : !now.parent) return "";
  const enters = now.parent && (!old.parent || !now.parent.partner);
  return enters ? `Moved into ${now.parent.name}` : `Moved out of ${old.parent.name}`;
}

function differencesOf(old, now, hasMoved) {
  return [
    old.mark !== now.mark &&
      (now.mark ? `Marked for ${now.mark}` : !hasMoved && `No longer marked for ${old.mark}`),
    difference("Name", old.name, now.name),
    difference("Op", old.op, now.op),
    difference("Device", old.device, now.device),
    // A node that has moved reads the same values through its function's arguments.
    ...(hasMoved ? [] : edgeDifferences(old, now)),
    ...Array.from(new Set([...old.attributes.keys(), ...now.attributes.keys()]), (name) =>
      difference(`Attribute ${name}`, old.attributes.get(name), now.attributes.get(name)),
    ),
  ];
}

function difference(subject, old, now) {
  return old !== now && `${subject}: ${old ?? "none"} → ${now ?? "none"}`;
}

function edgeDifferences(old, now) {
  const inputs = Array.from({ length: Math.max(old.inputs.length, now.inputs.length) }, (_, at) => {
    const [was, is] = [old.inputs[at], now.inputs[at]];
    if (was && is && was.node.partner === is.node && was.output === is.output) return false;
    const [from, to] = [was, is].map((input) => input && tensorName(input));
    return difference(`Input ${at}`, from, from === to ? `the new ${to}` : to);
  });
  const onlyIn = (one, other) => {
    const kept = new Set(other.waits);
    return one.waits.filter((node) => !kept.has(node.partner));
  };
  return [
    ...inputs,
    ...onlyIn(now, old).map((node) => `Now waits for ${node.name}`),
    ...onlyIn(old, now).map((node) => `No longer waits for ${node.name}`),
  ];
}
