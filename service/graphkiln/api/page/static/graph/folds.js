// Folds a graph into a tree of boxes, none of which has more than a few dozen children.
//
// A box's `kind` is `op` (with children if it has bodies), `body`, `cluster`, `scope`, `range` (of
// neighbours in dependency order) or `ends` (a body's many inputs, or its many outputs).
"use strict";

const MOST_CHILDREN = 30;
const RANGES_PER_BOX = 10;
const FEW_NODES = 8;
const FEW_ENDS = 4;
const BOX_TOTALS = ["ops", "submitted", "dropped", "hostOps", "helpers", "changes", "clusters"];

/** Returns the root, and gives each node its `box`. A work list keeps depth off the call stack. */
function foldGraph(nodes) {
  const nodesByParent = Map.groupBy(nodes, (node) => node.parent);
  const root = {
    kind: "body",
    title: "The graph",
    members: nodesByParent.get(undefined) ?? [],
    depth: 0,
  };
  const boxes = [root];
  for (const [id, box] of boxes.entries()) {
    box.id = `box${id}`;
    box.children = inRanges(box.children ?? childrenOf(box, nodesByParent));
    for (const child of box.children) {
      Object.assign(child, {
        parent: box,
        depth: box.depth + 1,
        cluster: child.cluster ?? box.cluster,
      });
      boxes.push(child);
    }
  }
  for (const box of boxes.reverse()) addUp(box);
  return root;
}

function childrenOf(box, nodesByParent) {
  if (box.kind === "op") return bodyBoxes(nodesByParent.get(box.node) ?? []);
  const children =
    box.kind === "body" ? clustersAndRest(box) : scopeBoxes(box.members, box.prefix ?? 0);
  return children.sort((a, b) => a.position - b.position);
}

function bodyBoxes(nodes) {
  const bodies = Map.groupBy(nodes, (node) => node.body);
  return Array.from(bodies, ([body, members]) => fold("body", body, members));
}

function clustersAndRest(body) {
  const byCluster = Map.groupBy(body.members, (node) => node.cluster);
  const rest = byCluster.get(body.cluster) ?? [];
  byCluster.delete(body.cluster);
  const clusters = Array.from(byCluster, ([cluster, members]) => ({
    ...fold("cluster", cluster, members),
    cluster,
  }));
  const byEnd = Map.groupBy(rest, endOf);
  const ends = [];
  for (const [title, members] of byEnd) {
    if (title && members.length > FEW_ENDS) ends.push(fold("ends", title, members));
  }
  const middle = rest.filter((node) => !ends.some((box) => box.title === endOf(node)));
  return [...ends, ...clusters, ...scopeBoxes(middle, 0)];
}

function endOf(node) {
  if (node.isHostOp) return "";
  if (!node.inputs.length && !node.waits.length) return "inputs and constants";
  return node.readers.length ? "" : "outputs";
}

/** One box for each next part of the names, whose first `prefix` characters are the same. */
function scopeBoxes(nodes, prefix) {
  if (nodes.length <= FEW_NODES) return nodes.map((node) => opBox(node, prefix));
  const scopes = Map.groupBy(nodes, (node) =>
    node.name.slice(prefix, node.name.indexOf("/", prefix) + 1),
  );
  return Array.from(scopes).flatMap(([scope, members]) => {
    if (!scope || members.length === 1) return members.map((node) => opBox(node, prefix));
    const shared = sharedScope(members, prefix);
    return { ...fold("scope", shared, members), prefix: prefix + shared.length };
  });
}

function sharedScope(nodes, prefix) {
  const first = nodes[0].name;
  let end = prefix;
  while (end < first.length && nodes.every((node) => node.name[end] === first[end])) end++;
  return first.slice(prefix, first.lastIndexOf("/", end - 1) + 1);
}

function opBox(node, prefix) {
  const title = node.name.slice(prefix) || node.name;
  node.box = { kind: "op", title, node, position: node.position };
  return node.box;
}

function fold(kind, title, members) {
  return {
    kind,
    title,
    members,
    position: members.reduce((last, node) => Math.max(last, node.position), 0),
  };
}

function inRanges(boxes) {
  if (boxes.length <= MOST_CHILDREN) return boxes;
  let size = RANGES_PER_BOX;
  while (size * RANGES_PER_BOX < boxes.length) size *= RANGES_PER_BOX;
  return Array.from({ length: Math.ceil(boxes.length / size) }, (_, index) => {
    const children = boxes.slice(index * size, (index + 1) * size);
    if (children.length === 1) return children[0];
    const title = `${clipped(children[0].title, 13)} to ${clipped(children.at(-1).title, 13)}`;
    return { kind: "range", title, children, position: children[0].position };
  });
}

/** Called on children before their parent. `clusters` counts the clusters in a box. */
function addUp(box) {
  const { node } = box;
  const own = {
    ops: Boolean(node),
    submitted: node && isSubmitted(node),
    dropped: node?.dropped,
    hostOps: node?.isHostOp && !node.helper,
    helpers: node?.helper,
    changes: Boolean(node?.change),
    clusters: box.kind === "cluster",
  };
  for (const total of BOX_TOTALS)
    box[total] = box.children.reduce((sum, child) => sum + child[total], Number(own[total] ?? 0));
}

/** Every box inside this one, the outer ones first. */
function boxesIn(box) {
  const boxes = [...box.children];
  for (const each of boxes) boxes.push(...each.children);
  return boxes;
}

/** The boxes around this one, innermost first. */
function ancestorsOf(box) {
  const ancestors = [];
  for (let each = box.parent; each; each = each.parent) ancestors.push(each);
  return ancestors;
}
