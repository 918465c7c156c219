// The Passes tab: the graph before and after each pass, with what changed marked.
"use strict";

function passesTab(result) {
  const { passes } = result.compilation;
  if (!passes.some((pass) => pass.drawing_digest)) {
    return h(
      "div.column",
      notice(
        passes.some((pass) => pass.after_digest)
          ? "An older release stored these passes without drawings. Compile the file again to see them."
          : "This compilation kept no graphs between its passes. Compile the file with “Keep the graph after each pass” (--dump-passes) to see them.",
      ),
    );
  }
  const holder = h("div.awaited");
  const choice = choices();
  let comparison;
  const buttons = passes.map((pass, index) =>
    choice([h("span", pass.name), h("small", duration(pass.seconds))], () => {
      comparison?.abort();
      comparison = new AbortController();
      const signal = AbortSignal.any([result.signal, comparison.signal]);
      fill(
        holder,
        awaited(() => comparePass(passes[index - 1], pass, result.source, signal)),
      );
    }),
  );
  buttons[Math.min(1, passes.length - 1)].click();
  return h(
    "div.passes",
    h("div.row.strip", { role: "group", ariaLabel: "Passes" }, buttons),
    holder,
  );
}

async function comparePass(previous, pass, source, signal) {
  const [before, after] = await Promise.all(
    [previous, pass].map((each) => each && loadDrawing(source, each.drawing_digest)),
  );
  const changes = before ? markChanges(before, after) : [];
  const details = h("div.column.details", { ariaLive: "polite" });
  const views = {};

  function side(key, title, nodes, run) {
    const name = `${title} ${pass.name}`;
    const onChoose = (box) => fill(details, box && boxDetails(box, views[key]));
    views[key] = new GraphView(nodes, { name, signal, onChoose });
    const stem = `${key}-${pass.name}`;
    const download =
      !source.lacks?.(run.after_digest) &&
      downloadButton("GraphDef", fileName(stem, "graph.pb"), () => source.blob(run.after_digest));
    return h(
      "div.stage",
      h("div.row.caption", h("h2", name), h("span.muted", counted(nodes.length, "node")), download),
      searchBox(nodes, (node) => views[key].reveal(node.box)),
      views[key].element,
    );
  }

  function changeLink(entry) {
    const { name, op } = entry.after ?? entry.before;
    const reveal = () =>
      Object.keys(views).forEach((key) => entry[key] && views[key].reveal(entry[key].box));
    return [
      h(`span.tag.${entry.change}`, CHANGE_SIGNS[entry.change]),
      h("span", nameLink(name, reveal), " ", h("small", op)),
    ];
  }

  const totals = Array.from(
    Map.groupBy(changes, (entry) => entry.change),
    ([change, entries]) =>
      h(`span.tag.${change}`, `${CHANGE_SIGNS[change]} ${number(entries.length)} ${change}`),
  );
  const unchanged = before
    ? "No node's op, inputs, device or cluster changed."
    : "This is the graph as it was read.";
  return h(
    "div.columns.compared",
    before && side("before", "Before", before, previous),
    side("after", "After", after, pass),
    h(
      "aside",
      { ariaLabel: "Changes" },
      h(
        "div.column",
        h("h2", "What changed"),
        h("p.row", totals.length ? totals : unchanged),
        longList("ul.plain.changes", changes, changeLink),
      ),
      details,
    ),
  );
}
