// A compilation that has succeeded: its summary, and its tabs.
"use strict";

const TABS = {
  inputs: { title: "Inputs", make: inputsTab, keepsState: true },
  graph: { title: "Graph", make: graphTab, keepsState: true },
  passes: { title: "Passes", make: passesTab, keepsState: true },
  clusters: { title: "Clusters", make: clustersTab },
  time: { title: "Time", make: timeTab },
  downloads: { title: "Downloads", make: downloadsTab },
};

/** `source` gives the blobs. `signal` says when the page has been left. */
function resultPage(compilation, source, signal) {
  const address = (...parts) => addressOf(compilation.id, ...parts);
  const result = { compilation, source, signal, address };
  const links = new Map(
    Object.entries(TABS).map(([name, { title }]) => [name, h("a", { href: address(name) }, title)]),
  );
  const panels = new Map();
  const holder = h("div.panel");

  function showTab() {
    const { tab, item } = currentPlace();
    const name = links.has(tab) ? tab : needsShapes(compilation) ? "inputs" : "graph";
    for (const [each, link] of links) link.ariaCurrent = each === name ? "page" : null;
    if (!TABS[name].keepsState || !panels.has(name))
      panels.set(name, TABS[name].make(result, item));
    fill(holder, panels.get(name));
  }

  addEventListener("hashchange", showTab, { signal });
  showTab();
  return h(
    "div.result",
    shortfallNotice(compilation, source),
    h(
      "div.overview",
      h("nav.tabs", { ariaLabel: "Views" }, [...links.values()]),
      summary(compilation),
    ),
    holder,
  );
}
