// Turns placed boxes and links into Cytoscape's elements.
"use strict";

const HOST_SIGN = "▲";
const textRuler = document.createElement("canvas").getContext("2d");
textRuler.font = `${GRAPH_FONT_SIZE}px ${GRAPH_FONT}`;

function boxContents(box) {
  const frame = box.node?.isHostOp && shownFrame(box.node);
  return [
    box.node && !box.title.endsWith(box.node.op) && clipped(box.node.op, LONGEST_NAME),
    box.children.length && nodeCount(box),
    box.kind !== "cluster" && box.clusters && counted(box.clusters, "cluster"),
    (box.hostOps || box.helpers) && `${HOST_SIGN} ${box.children.length ? hostCount(box) : "host"}`,
    frame && clipped(sourceLine(frame), LONGEST_NAME),
    box.children.length && box.changes && `${number(box.changes)} differ`,
  ]
    .filter(Boolean)
    .join(" · ");
}

/** What the service added is counted apart, so that the first figure is the report's. */
function withAdded(text, added) {
  return added ? `${text} + ${number(added)} added` : text;
}

function nodeCount({ cluster, ops, submitted, dropped }) {
  if (!cluster) return counted(ops, "node");
  if (!submitted && !dropped) return counted(ops, "added node");
  const count = withAdded(counted(submitted + dropped, "node"), ops - submitted);
  return dropped ? `${count} − ${number(dropped)} dropped` : count;
}

function hostCount({ hostOps, helpers }) {
  if (!hostOps) return `${number(helpers)} added on host`;
  return withAdded(`${number(hostOps)} on host`, helpers);
}

function boxLabel(box, isOpen) {
  const signs = [box.children.length && (isOpen ? "▾" : "▸"), CHANGE_SIGNS[box.node?.change]];
  const title = [...signs.filter(Boolean), clipped(box.title, LONGEST_NAME)].join(" ");
  return [title, boxContents(box)].filter(Boolean).join(isOpen ? "  ·  " : "\n");
}

function labelSize(label) {
  const widths = label.split("\n").map((line) => textRuler.measureText(line).width);
  return { width: Math.max(...widths) + 26, height: 12 + 16 * widths.length };
}

function boxElement(box, isOpen, { x, y, width, height }) {
  const data = { id: box.id, label: boxLabel(box, isOpen), width, height, layer: 2 * box.depth };
  if (box.cluster) data.hue = clusterHue(box.cluster);
  const classes = [
    box.children.length && (isOpen ? "open" : "folded"),
    !isOpen && (box.hostOps || box.helpers) && "holds-host",
    !isOpen && box.changes && "holds-changes",
    box.node?.isHostOp && "host",
    box.node?.change,
  ].filter(Boolean);
  return { data, classes, position: { x, y }, pannable: true };
}

function linkElement({ id, from, to, carriesData, points }, places) {
  const layer = 2 * Math.max(from.depth, to.depth) - 1;
  const route = points && curveThrough(points, places.get(from), places.get(to));
  return {
    data: { id, source: from.id, target: to.id, layer, ...route },
    classes: carriesData ? [] : ["control"],
  };
}

/** Cytoscape takes a bend as a fraction along the straight line and a distance from it. */
function curveThrough(points, from, to) {
  const [start, end] = [points[0], points.at(-1)];
  const [dx, dy] = [end.x - start.x, end.y - start.y];
  const length = Math.hypot(dx, dy);
  const bends = points.slice(1, -1).map(({ x, y }) => [x - start.x, y - start.y]);
  const offset = (point, centre) =>
    `${(point.x - centre.x).toFixed(1)}px ${(point.y - centre.y).toFixed(1)}px`;
  return {
    start: offset(start, from),
    end: offset(end, to),
    weights: bends.map(([x, y]) => (x * dx + y * dy) / length ** 2),
    distances: bends.map(([x, y]) => (y * dx - x * dy) / length),
  };
}
