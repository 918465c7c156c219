// The form that takes a file and its options.
"use strict";

const OPTIONS_KEY = "graphkiln-options";
const EXTRA_IR = ["hlo", "optimized_hlo"];

function uploadForm(signal) {
  const outcome = h("div");
  const picker = h("input", { type: "file", onchange: () => send(picker.files[0]) });
  const zone = h(
    "label.drop",
    picker,
    h("strong", "Drop a graph here, or choose a file"),
    h(
      "span.muted",
      "A GraphDef (binary, text or JSON), a function, a .meta file or saved_model.pb",
    ),
  );
  const form = optionsForm();

  async function send(file) {
    if (!file) return;
    const upload = new AbortController();
    fill(
      outcome,
      progressCard(h("p", { role: "status" }, `Sending ${file.name}`), () => upload.abort()),
    );
    try {
      location.hash = addressOf(
        await submit(file, queryOf(form), AbortSignal.any([signal, upload.signal])),
      );
    } catch (error) {
      fill(outcome, error.name !== "AbortError" && problem(error.message));
      // Or choosing the same file again would not count as a change.
      picker.value = "";
    }
  }

  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(
      type,
      (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        zone.classList.toggle("over", type === "dragover");
        if (type === "drop") send(event.dataTransfer.files[0]);
      },
      { signal },
    );
  }

  const last = lastSubmission?.file;
  return [
    zone,
    outcome,
    h(
      "details.options",
      { open: sessionStorage.getItem(OPTIONS_KEY) !== null },
      h("summary", "Options"),
      form,
      last &&
        h(
          "p",
          button(`Compile ${clipped(last.name, 40)} again`, () => send(last)),
        ),
    ),
  ];
}

/** Its values outlast the page, so that a refused request can be mended. */
function optionsForm() {
  const text = (title, name, placeholder) =>
    h("label", title, h("input", { name, placeholder, spellcheck: false }));
  const select = (title, name, usual, others) =>
    h(
      "label",
      title,
      h(
        "select",
        { name },
        new Option(usual, ""),
        others.map((each) => new Option(each)),
      ),
    );
  const tick = (title, name) =>
    h("label.tick", h("input", { type: "checkbox", name, checked: true }), title);
  const targets = h("datalist", { id: "targets" });
  const form = h(
    "form",
    { onsubmit: (event) => event.preventDefault() },
    text("Fetches", "fetch", "loss scores:0"),
    text("Feeds", "feed", "x=float32[8,32] rate"),
    text("Signature", "signature", "serving_default"),
    text("Function", "function", "a function of the library"),
    text("Its arguments", "arg", "float32[8,32] int32[]"),
    text("Targets", "target", "cpu"),
    select("Input format", "input_format", "from the file's name", INPUT_FORMATS),
    select("Policy", "policy", "fast", ["all", "host-convolutions"]),
    select("Semantics", "semantics", "tensorflow", ["xla"]),
    select("Form", "form", "launch", ["lazy", "functions", "host-compute"]),
    tick("Keep the graph after each pass", "dump_passes"),
    tick("Keep HLO and optimized HLO", "extra_ir"),
    targets,
  );
  form.elements.target.setAttribute("list", targets.id);
  // They are only suggestions, and the list of compilations reports a service that is down.
  service.targets().then(
    (offered) =>
      fill(
        targets,
        [...new Set(offered.map(({ name }) => name)), "none"].map((name) => new Option(name)),
      ),
    () => {},
  );

  const property = (field) => (field.type === "checkbox" ? "checked" : "value");
  const saved = JSON.parse(sessionStorage.getItem(OPTIONS_KEY)) ?? {};
  for (const field of form.elements)
    if (field.name in saved) field[property(field)] = saved[field.name];
  form.oninput = ({ target }) =>
    sessionStorage.setItem(
      OPTIONS_KEY,
      JSON.stringify(Object.assign(saved, { [target.name]: target[property(target)] })),
    );
  return form;
}

function queryOf(form) {
  const query = new URLSearchParams();
  for (const [name, text] of new FormData(form)) {
    // Spaces and commas part the values, except within a shape's brackets.
    for (const value of text.match(/(?:\[[^\]]*\]|[^\s,])+/g) ?? []) query.append(name, value);
  }
  if (query.has("dump_passes")) query.set("dump_passes", "true");
  if (query.has("extra_ir")) for (const kind of EXTRA_IR) query.append("artifact", kind);
  query.delete("extra_ir");
  return query;
}
