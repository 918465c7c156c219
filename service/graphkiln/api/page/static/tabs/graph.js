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

function explainedGraph(nodes, { compilation: { report }, places, signal }) {
  addReasons(nodes, report);
  const details = h(
    "aside.column.details",
    { ariaLabel: "Details", ariaLive: "polite" },
    graphLegend(),
  );
  const view = new GraphView(nodes, { name: "The graph", signal, onChoose });

  function onChoose(box, cause) {
    fill(details, box ? boxDetails(box, view, explain) : graphLegend());
    details.scrollTop = 0;
    if (cause !== "address")
      places.record({ tab: "graph", item: boxKey(box) }, { browsing: cause === "arrow" });
  }

  function explain({ kind, node, cluster }) {
    if (kind === "cluster") {
      const href = places.address({ tab: "clusters", item: cluster });
      return h("p", h("a", { href }, "Arguments, IR and downloads"));
    }
    return (
      node?.isHostOp && [
        h("p.reason", h("strong", "On the host: "), node.reason),
        node.group?.cure && h("p.cure", h("strong", "Cure: "), node.group.cure),
      ]
    );
  }

  const show = {
    hostOp: (position, event) =>
      view.leadTo(nodes.find((node) => node.host_op === position).box, event),
    cluster(name, event) {
      const isWanted = (box) => box.kind === "cluster" && box.title === name;
      view.leadTo(boxesIn(view.root).find(isWanted), event);
    },
  };
  places.follow("graph", ({ item }) => view.show(boxWithKey(view.root, item), "address"));
  return h("div.columns.three", groupColumn(report, show), h("div.stage", view.element), details);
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
