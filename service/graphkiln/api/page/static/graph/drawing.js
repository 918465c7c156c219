// Reads a drawing, the service's JSON form of a graph, into nodes that point at each other.
"use strict";

const DRAWING_VERSION = 1;
const NO_STACK = [];
const NO_ATTRIBUTES = new Map();

async function loadDrawing(source, digest) {
  const drawing = JSON.parse(await (await source.blob(digest)).text());
  const { version, nodes, stacks, frames, attributes = [] } = drawing;
  if (version !== DRAWING_VERSION)
    throw new Error("Another release drew this graph. Reload the page.");
  const framesByStack = stacks.map((stack) => stack.map((position) => frames[position]));
  const attributeSets = attributes.map((set) => new Map(Object.entries(set)));
  for (const node of nodes) node.readers = [];
  for (const node of nodes) {
    node.inputs = node.inputs.map(([position, output]) => ({ node: nodes[position], output }));
    node.waits = node.waits.map((position) => nodes[position]);
    node.parent = nodes[node.parent];
    node.cluster ??= node.parent?.cluster ?? node.mark;
    node.attributes = attributeSets[node.attributes] ?? NO_ATTRIBUTES;
    node.stack = framesByStack[node.stack] ?? NO_STACK;
    node.isHostOp = node.host_op !== undefined || Boolean(node.helper);
    for (const producer of new Set(producersOf(node))) producer.readers.push(node);
  }
  numberInOrder(nodes);
  return nodes;
}

/** Gives each node a `position` after those of its producers, a loop's back edges aside. */
function numberInOrder(nodes) {
  const entered = new Set();
  const pending = nodes.toReversed();
  let count = 0;
  while (pending.length) {
    const node = pending.at(-1);
    if (entered.has(node)) pending.pop().position ??= count++;
    else {
      entered.add(node);
      for (const producer of producersOf(node)) if (!entered.has(producer)) pending.push(producer);
    }
  }
}

function producersOf(node) {
  return [...node.inputs.map((input) => input.node), ...node.waits];
}

function tensorName({ node, output }) {
  return output ? `${node.name}:${output}` : node.name;
}

/** Whether the report counts it among a cluster's nodes: no argument, call or added node is. */
function isSubmitted(node) {
  return !node.added && node.op !== "_Arg" && !node.extra;
}

/** The innermost frame that is the user's own, if any is. */
function ownFrame(node) {
  return node.stack.findLast((frame) => frame.own);
}
