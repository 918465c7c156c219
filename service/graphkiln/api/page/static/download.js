// Saves blobs as files. They are fetched first, since a plain link could not carry the token.
"use strict";

const ARTIFACT_KINDS = {
  stablehlo: { title: "StableHLO", suffix: "stablehlo.mlir", isText: true },
  hlo: { title: "HLO", suffix: "hlo.txt", isText: true },
  optimized_hlo: { title: "Optimized HLO", suffix: "optimized_hlo.txt", isText: true },
  ptx: { title: "PTX", suffix: "ptx", isText: true },
  costs: { title: "Costs", suffix: "costs.json", isText: true },
  function: { title: "Function", suffix: "function.pb" },
  executable: { title: "Executable", suffix: "executable" },
  entry: { title: "Executable for TensorFlow", suffix: "entry.pb" },
};
const LONGEST_FILE_STEM = 150;
const SAVING_MILLISECONDS = 60_000;

function artifactTitle({ kind, target }) {
  return ARTIFACT_KINDS[kind].title + (target && ` (${target})`);
}

function fileName(stem, suffix) {
  return `${stem.replace(/[^\w.-]|^\./g, "_").slice(0, LONGEST_FILE_STEM)}.${suffix}`;
}

function downloadButton(text, name, getBlob) {
  const outcome = h("span");
  async function save() {
    fill(outcome);
    try {
      const href = URL.createObjectURL(
        new Blob([await getBlob()], { type: "application/octet-stream" }),
      );
      h("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), SAVING_MILLISECONDS);
    } catch (error) {
      fill(outcome, problem(error.message));
    }
  }
  return h(
    "span",
    button(text, save, { title: `Download ${name}`, className: "download" }),
    outcome,
  );
}

function artifactDownload(artifact, source) {
  const stem = [artifact.cluster, artifact.target].filter(Boolean).join(".");
  const name = fileName(stem, ARTIFACT_KINDS[artifact.kind].suffix);
  return downloadButton(artifactTitle(artifact), name, () => source.blob(artifact.digest));
}
