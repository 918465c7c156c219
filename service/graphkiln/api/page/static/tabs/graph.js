// The Graph tab: why ops stay on the host, the graph, and the chosen box.
"use strict";

function graphTab(result) {
  const { compilation, source } = result;
  const withoutGraph = (message) =>
    h("div.columns", groupColumn(compilation.report, null), h("div.column", notice(message)));
  if (!compilation.drawing_digest) {
    return withoutGraph(
      "This compilation has no drawing: an older release stored it, or its graph could not be drawn.",
    );
  }
  return awaited(() =>
    loadDrawing(source, compilation.drawing_digest).then(
      (nodes) => explainedGraph(nodes, result),
      (error) => withoutGraph(`The graph cannot be drawn. ${error.message}`),
    ),
  );
}

function groupColumn(report, show) {
  return h(
    "section.column",
    { ariaLabel: "Ops on the host" },
    h("h2", "On the host, costliest first"),
    groupList(report, show),
  );
}

function explainedGraph(nodes, result) {
  const { report } = result.compilation;
  const details = h(
    "aside.column.details",
    { ariaLabel: "Details", ariaLive: "polite" },
    graphLegend(),
  );
  const view = new GraphView(nodes, {
    name: "The graph",
    signal: result.signal,
    onChoose: (box) => fill(details, box ? boxDetails(box, view, explain) : graphLegend()),
  });

  function explain({ kind, node, cluster }) {
    if (kind === "cluster")
      return h(
        "p",
        h("a", { href: result.address("clusters", cluster) }, "Arguments, IR and downloads"),
      );
    if (!node?.isHostOp) return null;
    const cure = report.groups.find((group) => group.host_ops.includes(node.host_op))?.cure;
    return [
      h("p.reason", h("strong", "On the host: "), report.host_ops[node.host_op].reason),
      cure && h("p.cure", h("strong", "Cure: "), cure),
    ];
  }

  function reveal(box) {
    view.element.scrollIntoView({ block: "nearest" });
    view.reveal(box);
  }

  const show = {
    hostOp: (position) => reveal(nodes.find((node) => node.host_op === position).box),
    cluster(name) {
      const member = nodes.find((node) => node.cluster === name);
      reveal(ancestorsOf(member.box).find((box) => box.kind === "cluster"));
    },
  };
  const stage = h(
    "div.stage",
    searchBox(nodes, (node) => reveal(node.box)),
    view.element,
  );
  return h("div.columns.three", groupColumn(report, show), stage, details);
}

function graphLegend() {
  const entry = (kind, sample, meaning) => h("li", h(`span.sample.${kind}`, sample), meaning);
  return [
    h("h2", "Reading the graph"),
    h(
      "ul.legend",
      entry("compiled", "op", "Compiled; a colour for each cluster"),
      entry("host", `${HOST_SIGN} host`, "Left on the host"),
      entry("plain", "input", "Does no work"),
      entry("folded", "▸ fold", "A cluster, scope or range"),
    ),
    h(
      "p.muted",
      "Click a box for its reason, shapes and stack. Double-click to unfold or fold it. Drag to move, and scroll to zoom. A dashed edge only orders its ends. Some edges show only when one of their boxes is chosen.",
    ),
    h("p.muted", GRAPH_KEYS),
  ];
}
