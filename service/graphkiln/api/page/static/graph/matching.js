// Finds boxes by whatever the page calls them: node, tensor, op, cluster, source line or reason.
"use strict";

/** The nodes and clusters that have every word of the query, the likeliest first. */
function matchingBoxes(boxes, query) {
  // A name that is copied from the page may have been shortened, or stand in quotes.
  const words = query.toLowerCase().match(/[^\s…'"^]+/g) ?? [];
  if (!words.length) return [];
  const tests = words.map(nodeTest);
  const phrase = query.toLowerCase();
  const matches = boxes.filter(({ kind, title, node }) =>
    node
      ? tests.every((test) => test(node)) ||
        (words.length > 1 && node.reason?.toLowerCase().includes(phrase))
      : kind === "cluster" && words.every((word) => title.toLowerCase().includes(word)),
  );
  const ranks = new Map(matches.map((box) => [box, rankOf(box, words[0])]));
  return matches.sort((a, b) => ranks.get(a) - ranks.get(b));
}

function nodeTest(word) {
  const [, producer, output] = word.match(/^(.+):(\d+)$/) ?? [];
  // Many nodes share a stack, so each is searched once.
  const stacks = new Map();
  function stackHas(stack) {
    if (!stacks.has(stack)) {
      const isFound = stack.some((frame) => frame.own && frameHas(frame, word));
      stacks.set(stack, isFound);
    }
    return stacks.get(stack);
  }
  return (node) =>
    `${node.name} ${node.op}`.toLowerCase().includes(word) ||
    (producer && node.name.toLowerCase().endsWith(producer) && output < node.specs.length) ||
    node.cluster?.toLowerCase() === word ||
    node.group?.code === word ||
    (node.group?.source && frameHas(node.group.source, word)) ||
    stackHas(node.stack);
}

function rankOf({ node, title }, word) {
  const [name, op] = [node?.name ?? title, node?.op ?? ""].map((text) => text.toLowerCase());
  const bestFirst = [
    !node && name === word,
    name === word.replace(/:\d+$/, ""),
    op === word,
    op.includes(word),
    name.includes(word),
    node?.isHostOp,
    true,
  ];
  return bestFirst.indexOf(true);
}

function frameHas({ file, line, code }, word) {
  // `train.py:4` is not to find line 42.
  if (/:\d+$/.test(word) && `${file}:${line}`.toLowerCase().endsWith(word)) return true;
  return `${sourceLine({ file, line: "" })} ${code}`.toLowerCase().includes(word);
}
