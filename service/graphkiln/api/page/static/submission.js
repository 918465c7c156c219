// Sends a file to the service, and sends it again without pass dumps if they are too large.
"use strict";

const INPUT_FORMATS = [
  "graph_def",
  "function_def",
  "function_library",
  "meta_graph",
  "saved_model",
];
const DUMPS_REFUSED = /^The dumps /;

/** The last one from this tab: `{id, claim, file, query, remark}`. */
let lastSubmission = null;

/** As the command does: `saved_model.pb`, `x.meta`, or a format before the extension. */
function inputFormatOf(name) {
  const last = name
    .toLowerCase()
    .replace(/\.(pb|pbtxt|json|txt)$/, "")
    .split(".")
    .at(-1);
  if (last === "meta") return "meta_graph";
  return INPUT_FORMATS.includes(last) ? last : "graph_def";
}

/** Returns the compilation's id. */
async function submit(file, query, signal, remark) {
  query.set("label", file.name);
  query.set("wait", "false");
  if (!query.has("input_format")) query.set("input_format", inputFormatOf(file.name));
  const { id, claim } = await service.compile(file, query, signal);
  lastSubmission = { id, claim, file, query, remark };
  return id;
}

function submissionOf(id) {
  return lastSubmission?.id === id ? lastSubmission : null;
}

/** Returns the new id, or null if the dumps were not what failed. */
async function resubmitWithoutDumps({ id, error }, signal) {
  const sent = submissionOf(id);
  if (!sent?.query.has("dump_passes") || !DUMPS_REFUSED.test(error.message)) return null;
  sent.query.delete("dump_passes");
  return submit(
    sent.file,
    sent.query,
    signal,
    "The graphs between passes were too large to keep, so it was compiled without them.",
  );
}
