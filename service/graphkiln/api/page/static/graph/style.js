// How boxes and edges look. A canvas cannot use the style sheet, so this reads its colours.
"use strict";

const GRAPH_FONT_SIZE = 12;
const GRAPH_FONT = "system-ui, sans-serif";
const DARK_SCHEME = matchMedia("(prefers-color-scheme: dark)");
// Orange and red are left to host ops and removals.
const CLUSTER_HUES = [212, 150, 275, 185, 95, 320, 240];

/** Clusters that are numbered in turn get different hues, and keep them in every view. */
function clusterHue(name) {
  return CLUSTER_HUES[Number(name.match(/\d{1,9}$/) ?? name.length) % CLUSTER_HUES.length];
}

function clusterSwatch(name) {
  return styled(h("span.swatch"), { background: `hsl(${clusterHue(name)} 60% 55%)` });
}

function graphStyle() {
  const theme = getComputedStyle(document.documentElement);
  const colour = (name) => theme.getPropertyValue(`--${name}`);
  const tint = (light, dark) => (node) =>
    `hsl(${node.data("hue")}, ${DARK_SCHEME.matches ? `40%, ${dark}` : `65%, ${light}`}%)`;
  const marked = (name) => ({
    "background-color": colour(`${name}-wash`),
    "border-color": colour(name),
  });
  const line = (name) => ({ "line-color": colour(name), "target-arrow-color": colour(name) });
  const rules = {
    "node, edge": { "z-index-compare": "manual", "z-index": "data(layer)", "overlay-opacity": 0 },
    node: {
      shape: "round-rectangle",
      width: "data(width)",
      height: "data(height)",
      "background-color": colour("surface"),
      "border-color": colour("edge"),
      "border-width": 1,
      label: "data(label)",
      color: colour("text"),
      "text-wrap": "wrap",
      "text-valign": "center",
      "font-family": GRAPH_FONT,
      "font-size": GRAPH_FONT_SIZE,
      "line-height": 1.3,
    },
    "node.folded": { "border-width": 4, "border-style": "double" },
    "node.open": {
      "background-color": colour("page"),
      "text-valign": "top",
      "text-margin-y": FRAME_HEADING - 4,
    },
    "node[hue]": { "background-color": tint(88, 26), "border-color": tint(45, 58) },
    "node[hue].open": { "background-color": tint(97, 14) },
    "node.holds-host": { "border-color": colour("host") },
    "node.host": { ...marked("host"), shape: "cut-rectangle", "border-width": 2 },
    "node.holds-changes": { "border-color": colour("changed") },
    "node.added": { ...marked("added"), "border-width": 2 },
    "node.changed": { ...marked("changed"), "border-width": 2 },
    "node.moved": { ...marked("accent"), "border-width": 2 },
    "node[hue].changed, node[hue].moved": { "background-color": tint(88, 26) },
    "node.removed": { ...marked("removed"), "border-width": 2, "border-style": "dashed" },
    "node.chosen": { "outline-width": 3, "outline-offset": 3, "outline-color": colour("accent") },
    edge: {
      ...line("edge"),
      width: 1.2,
      "curve-style": "straight",
      opacity: 0.25,
      events: "no",
      "target-arrow-shape": "triangle",
      "arrow-scale": 0.8,
    },
    "edge[weights]": {
      "curve-style": "unbundled-bezier",
      "edge-distances": "endpoints",
      opacity: 1,
      "source-endpoint": "data(start)",
      "target-endpoint": "data(end)",
      "control-point-weights": "data(weights)",
      "control-point-distances": "data(distances)",
    },
    "edge.control": { "line-style": "dashed" },
    "edge.chosen": { ...line("accent"), width: 2, opacity: 0.85 },
  };
  return Object.entries(rules).map(([selector, style]) => ({ selector, style }));
}
