// A compilation that has succeeded: its summary, and its tabs.
"use strict";

const TABS = {
  inputs: { title: "Inputs", make: inputsTab, keepsState: true },
  graph: { title: "Graph", make: graphTab, keepsState: true },
  passes: { title: "Passes", make: passesTab, keepsState: true },
  clusters: { title: "Clusters", make: clustersTab, keepsState: true },
  time: { title: "Time", make: timeTab },
  downloads: { title: "Downloads", make: downloadsTab },
};

/** `source` gives the blobs. `signal` says when the page has been left. */
function resultPage(compilation, source, signal) {
  const links = new Map(
    Object.entries(TABS).map(([name, { title }]) => [
      name,
      h("a", { href: addressOf(compilation.id, name) }, title),
    ]),
  );
  const panels = new Map();
  const holder = h("div.panel");
  const places = new Places(compilation.id, { read: readPlace, onRecord: showTab, signal });
  const result = { compilation, source, signal, places };
  let shownTab;

  function readPlace() {
    const place = currentPlace();
    if (links.has(place.tab)) return place;
    return { tab: needsShapes(compilation) ? "inputs" : "graph" };
  }

  /** A tab's link leads back to where that tab was left. */
  function showTab(place) {
    const name = place.tab;
    links.get(name).href = places.address(place);
    if (name === shownTab) return;
    shownTab = name;
    for (const [each, link] of links) link.ariaCurrent = each === name ? "page" : null;
    if (!TABS[name].keepsState || !panels.has(name)) panels.set(name, TABS[name].make(result));
    fill(holder, panels.get(name));
  }

  addEventListener("keydown", (event) => pressSearchKey(event, holder), { signal });
  showTab(places.current);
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
