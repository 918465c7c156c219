// The Clusters tab: each cluster's proofs, arguments, IR and downloads.
"use strict";

const PROOF_OUTCOMES = {
  proven: "Its results matched those of TensorFlow's own kernels",
  recompiled: "Its results matched those of TensorFlow's own kernels after a second compile",
  untested: "It was not compared with TensorFlow's own kernels",
};

function clustersTab(result) {
  const { compilation, places, signal } = result;
  const { clusters } = compilation.report;
  if (!clusters.length)
    return h("div.column", notice("Nothing was compiled, so there are no clusters."));
  const details = h("section.column.cluster", { ariaLabel: "Cluster" });
  const entries = choices(({ name }) => places.go({ tab: "clusters", item: name }));
  const entry = (cluster) =>
    entries.button(cluster, [
      h("span", clusterSwatch(cluster.name), cluster.name),
      h("small", proofTags(cluster), counted(cluster.nodes.length, "node")),
    ]);
  const [list, more] = longList("ul.plain", clusters, entry);

  const showCluster = whenChanged(signal, (cluster, whileShown) => {
    more.reach(clusters.indexOf(cluster));
    const pressed = entries.press(cluster);
    requestAnimationFrame(() => pressed.scrollIntoView({ block: "nearest" }));
    fill(details, clusterDetails(cluster, result, whileShown));
    details.scrollTop = 0;
  });
  places.follow("clusters", ({ item }) =>
    showCluster(clusters.find((cluster) => cluster.name === item) ?? clusters[0]),
  );
  return h("div.columns.clusters", h("nav.column", { ariaLabel: "Clusters" }, list, more), details);
}

function proofTags({ proofs }) {
  const outcomes = new Set(proofs.map((proof) => proof.outcome));
  return Array.from(outcomes, (outcome) =>
    h("span", { className: outcome === "untested" ? "tag changed" : "tag added" }, outcome),
  );
}

function proofFacts({ proofs }) {
  const described = proofs.map((proof) => [
    `On ${proof.target}`,
    [
      proofTags({ proofs: [proof] }),
      ` ${[PROOF_OUTCOMES[proof.outcome], proof.detail].filter(Boolean).join(": ")}.`,
    ],
  ]);
  return Object.fromEntries(described);
}

function clusterDetails(cluster, result, signal) {
  const { compilation, source, places } = result;
  const ofCluster = (each) => each.cluster === cluster.name;
  const artifacts = compilation.artifacts.filter(ofCluster);
  const missing = cluster.missing_feeds.join(", ");
  const texts = irTexts(cluster, artifacts, result);
  return [
    h("h2", clusterSwatch(cluster.name), cluster.name),
    facts({
      Function: cluster.function,
      "Called in": cluster.caller,
      Device: cluster.device,
      ...proofFacts(cluster),
    }),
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
    h("div.pair", argumentTable(cluster.arguments), resultTable(cluster.results)),
    texts.length && irViewer(cluster, texts, places, signal),
  ];
}

function argumentTable(tensors) {
  return h(
    "div",
    h("h3", counted(tensors.length, "argument")),
    table(["Tensor", "Kind", "Spec"], tensors, ({ name, kind, spec, required_by }) => [
      [wrappable(name), required_by && h("small", "A constant for ", wrappable(required_by))],
      kind,
      h("code", spec),
    ]),
  );
}

function resultTable(tensors) {
  return h(
    "div",
    h("h3", counted(tensors.length, "result")),
    table(["Tensor", "Spec"], tensors, ({ name, spec }) => [wrappable(name), h("code", spec)]),
  );
}
