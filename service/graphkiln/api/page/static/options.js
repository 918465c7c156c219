// The fields for a request's options.
"use strict";

/** By option: its title, and an example for a text field or the choices, the default first. */
const OPTION_FIELDS = {
  targets: { title: "Targets", example: "cpu", isList: true },
  policy: { title: "Policy", choices: ["fast", "all", "host-convolutions"] },
  semantics: { title: "Semantics", choices: ["tensorflow", "xla"] },
  form: { title: "Form", choices: ["launch", "lazy", "functions", "host-compute"] },
  fetches: { title: "Fetches", example: "loss scores:0", isList: true },
  feeds: { title: "Feeds", example: "x=float32[8,32] rate", isList: true },
  signature: { title: "Signature", example: "serving_default" },
  function: { title: "Function", example: "a function of the library" },
  args: { title: "Its arguments", example: "float32[8,32] int32[]", isList: true },
  input_format: {
    title: "Input format",
    choices: ["", "graph_def", "function_def", "function_library", "meta_graph", "saved_model"],
  },
};

/** Returns `{element, read}`. What has no field, as those `without` have none, is read as given. */
function optionFields(given, signal, without = []) {
  const names = Object.keys(OPTION_FIELDS).filter((name) => !without.includes(name));
  const controls = new Map(names.map((name) => [name, optionControl(name, given[name])]));
  const targets = h("datalist", { id: "targets" });
  controls.get("targets").setAttribute("list", targets.id);
  // They are only suggestions, so the form does without them.
  service.targets(signal).then(
    (offered) =>
      fill(
        targets,
        [...new Set(offered.map(({ name }) => name)), "none"].map((name) => new Option(name)),
      ),
    () => {},
  );
  const labels = Array.from(controls, ([name, each]) => h("label", OPTION_FIELDS[name].title, each));
  const valueOf = ([name, { value }]) => [
    name,
    OPTION_FIELDS[name].isList ? listedValues(value) : value.trim(),
  ];
  return {
    element: h("div.options", labels, targets),
    read: () => ({ ...given, ...Object.fromEntries(Array.from(controls, valueOf)) }),
  };
}

function optionControl(name, value = "") {
  const { example, choices } = OPTION_FIELDS[name];
  if (!choices) {
    const text = [value].flat().join(" ");
    return h("input", { name, value: text, placeholder: example, spellcheck: false });
  }
  const option = (each) => new Option(each || "from its content", each, false, each === value);
  return h("select", { name }, choices.map(option));
}

/** Spaces and commas part the values, except around `=`, before a shape and within it. */
function listedValues(text) {
  return text.replace(/\s*=\s*/g, "=").match(/(?:\s*\[[^\]]*\]|[^\s,])+/g) ?? [];
}
