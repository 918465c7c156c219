// The Clusters tab: each cluster's arguments, IR and downloads.
"use strict";

const TEXT_PAGE_CHARACTERS = 50_000;

function clustersTab(result, chosenName) {
  const { clusters } = result.compilation.report;
  if (!clusters.length)
    return h("div.column", notice("Nothing was compiled, so there are no clusters."));
  const chosen = clusters.find((cluster) => cluster.name === chosenName) ?? clusters[0];
  const details = h("section.column.cluster", { ariaLabel: "Cluster" });
  const choice = choices();

  function entry(cluster) {
    const content = [
      h("span", clusterSwatch(cluster.name), cluster.name),
      h("small", counted(cluster.nodes.length, "node")),
    ];
    const chooser = choice(content, () => {
      history.replaceState(null, "", result.address("clusters", cluster.name));
      fill(details, clusterDetails(cluster, result));
    });
    if (cluster === chosen) chooser.click();
    return chooser;
  }

  // The first batch has to reach the chosen one, whose entry shows it.
  const list = longList("ul.plain", clusters, entry, clusters.indexOf(chosen) + LIST_BATCH);
  return h("div.columns", h("nav.column", { ariaLabel: "Clusters" }, list), details);
}

function clusterDetails(cluster, { compilation, source }) {
  const ofCluster = (each) => each.cluster === cluster.name;
  const artifacts = compilation.artifacts.filter(ofCluster);
  const missing = cluster.missing_feeds.join(", ");
  return [
    h("h2", clusterSwatch(cluster.name), cluster.name),
    facts({ Function: cluster.function, "Called in": cluster.caller, Device: cluster.device }),
    compilation.failures
      .filter(ofCluster)
      .map(({ target, error }) => problem(`No executable for ${target}: ${error.message}`)),
    !cluster.binding &&
      notice(
        "It was not lowered, so it has no IR. ",
        missing && `It needs the shape or value of: ${missing}.`,
      ),
    h(
      "p.row",
      artifacts.map((artifact) => artifactDownload(artifact, source)),
    ),
    h(
      "div.pair",
      h(
        "div",
        h("h3", counted(cluster.arguments.length, "argument")),
        table(
          ["Tensor", "Kind", "Spec"],
          cluster.arguments,
          ({ name, kind, spec, required_by }) => [
            name,
            kind + (required_by && `, for ${required_by}`),
            h("code", spec),
          ],
        ),
      ),
      h(
        "div",
        h("h3", counted(cluster.results.length, "result")),
        table(["Tensor", "Spec"], cluster.results, ({ name, spec }) => [name, h("code", spec)]),
      ),
    ),
    irViewer(artifacts, source),
  ];
}

function irViewer(artifacts, source) {
  const holder = h("div");
  const choice = choices();
  const kinds = Object.keys(ARTIFACT_KINDS).filter((kind) => ARTIFACT_KINDS[kind].isText);
  const texts = kinds.flatMap((kind) => artifacts.filter((artifact) => artifact.kind === kind));
  const buttons = texts.map((artifact) =>
    choice(artifactTitle(artifact), () =>
      fill(
        holder,
        awaited(async () => pagedText(await (await source.blob(artifact.digest)).text())),
      ),
    ),
  );
  buttons[0]?.click();
  return (
    texts.length && [
      h("h3", "IR"),
      h("div.row.strip", { role: "group", ariaLabel: "IR" }, buttons),
      holder,
    ]
  );
}

/** A browser would freeze while laying out megabytes of text. */
function pagedText(text) {
  const pages = Math.ceil(text.length / TEXT_PAGE_CHARACTERS);
  const shown = h("pre", { tabIndex: 0 });
  const input = h("input", {
    type: "number",
    min: 1,
    max: pages,
    value: 1,
    required: true,
    oninput: turn,
  });
  function turn() {
    if (!input.validity.valid) return;
    shown.textContent = text.slice(
      (input.value - 1) * TEXT_PAGE_CHARACTERS,
      input.value * TEXT_PAGE_CHARACTERS,
    );
    shown.scrollTop = 0;
  }
  turn();
  return [pages > 1 && h("label.row.pager", "Page", input, `of ${number(pages)}`), shown];
}
