// The Downloads tab: the rewritten graph, the report and every artifact.
"use strict";

function downloadsTab({ compilation, source }) {
  const { id, report, graph_digest, artifacts, toolchain } = compilation;
  const byCluster = [...Map.groupBy(artifacts, (artifact) => artifact.cluster)];
  return h(
    "div.column",
    h("h2", "The whole compilation"),
    h(
      "p.row",
      downloadButton("Rewritten graph", "graph.pb", () => source.blob(graph_digest)),
      source.graphText &&
        downloadButton("Graph as text", "graph.pbtxt", () => source.graphText(id)),
      downloadButton("Report", "report.json", () => JSON.stringify(report, null, 2)),
    ),
    facts({
      Id: h("code", id),
      "Made by": `graphkiln ${toolchain.graphkiln}, TensorFlow ${toolchain.tensorflow}, jaxlib ${toolchain.jaxlib}`,
    }),
    byCluster.length &&
      table(["Cluster", "Artifacts"], byCluster, ([name, made]) => [
        [clusterSwatch(name), name],
        h(
          "div.row",
          made.map((artifact) => artifactDownload(artifact, source)),
        ),
      ]),
  );
}
