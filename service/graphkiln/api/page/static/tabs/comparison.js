// The graph before and after one pass, side by side, with what changed marked.
"use strict";

async function comparePass(pass, { source, places }, signal) {
  const [before, after] = await Promise.all(
    [pass.previous, pass].map((run) => run && loadDrawing(source, run.drawing_digest)),
  );
  const changes = before ? markChanges(before, after) : [];
  const details = h("section.column.details", { ariaLabel: "Details", ariaLive: "polite" });
  const views = {};

  function onChoose(side, box, cause) {
    if (cause === "mirror") return;
    fill(details, box && boxDetails(box, views[side]));
    details.scrollTop = 0;
    views[side === "after" ? "before" : "after"]?.show(box?.node?.partner?.box ?? null, "mirror");
    if (cause === "address") return;
    const place = { tab: "passes", item: pass.key, side: box && side, node: boxKey(box) };
    places.record(place, { browsing: cause === "arrow" });
  }

  function stage(side, title, nodes, { after_digest }) {
    const name = `${title} ${pass.name}`;
    views[side] = new GraphView(nodes, { name, signal, onChoose: onChoose.bind(null, side) });
    const file = fileName(`${side}-${pass.name}`, "graph.pb");
    const download =
      !source.lacks?.(after_digest) &&
      downloadButton("GraphDef", file, () => source.blob(after_digest));
    return h(
      "div.stage",
      h("div.row.caption", h("h2", name), h("span.muted", counted(nodes.length, "node")), download),
      views[side].element,
    );
  }

  function reveal(node, event) {
    views[node.change === "removed" ? "before" : "after"].leadTo(node.box, event);
  }

  const comparison = h(
    "div.columns.compared",
    before && stage("before", "Before", before, pass.previous),
    stage("after", "After", after, pass),
    h("aside", { ariaLabel: "Changes" }, changeList(pass, changes, reveal), details),
  );
  function showPlace({ side, node }) {
    const view = (side === "before" && views.before) || views.after;
    view.show(boxWithKey(view.root, node), "address");
  }
  places.follow("passes", showPlace, signal);
  return comparison;
}

function changeList(pass, changes, reveal) {
  const totals = Array.from(
    Map.groupBy(changes, (node) => node.change),
    ([change, nodes]) =>
      h(`span.tag.${change}`, `${CHANGE_SIGNS[change]} ${number(nodes.length)} ${change}`),
  );
  const entry = (node) => [
    h(`span.tag.${node.change}`, CHANGE_SIGNS[node.change]),
    h(
      "span",
      nameLink(node.name, (event) => reveal(node, event)),
      " ",
      h("small", node.partner ? node.differences[0] : node.op),
    ),
  ];
  return h(
    "div.column",
    h("h2", "What changed"),
    h("p.row", totals.length ? totals : withoutChanges(pass)),
    longList("ul.plain.changes", changes, entry),
  );
}

function withoutChanges({ previous, isIdle }) {
  if (!previous) return "This is the graph as it was read.";
  return isIdle
    ? "This pass changed nothing."
    : "The graphs differ only in what is not drawn. Download both GraphDefs to compare them.";
}
