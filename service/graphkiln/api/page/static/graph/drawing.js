// Reads a drawing, the service's JSON form of a graph, into nodes that point at each other.
"use strict";

const DRAWING_VERSION = 1;

async function loadDrawing(source, digest) {
  const { version, nodes, stacks, frames } = JSON.parse(await (await source.blob(digest)).text());
  if (version !== DRAWING_VERSION) throw new Error("Another release drew this graph. Reload the page.");
  const framesByStack = stacks.map((stack) => stack.map((position) => frames[position]));
  nodes.forEach((node, position) => Object.assign(node, { position, readers: [] }));
  for (const node of nodes) {
    node.inputs = node.inputs.map(([position, output]) => ({ node: nodes[position], output }));
    node.waits = node.waits.map((position) => nodes[position]);
    node.parent = nodes[node.parent];
    node.cluster ??= node.parent?.cluster;
    node.stack = framesByStack[node.stack] ?? [];
    node.isHostOp = node.host_op !== undefined;
    for (const producer of new Set(producersOf(node))) producer.readers.push(node);
  }
  return nodes;
}

function producersOf(node) {
  return [...node.inputs.map((input) => input.node), ...node.waits];
}

/** The innermost frame that is the user's own, if any is. */
function ownFrame(node) {
  return node.stack.findLast((frame) => frame.own);
}
