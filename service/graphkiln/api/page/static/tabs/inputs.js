// The Inputs tab: the graph's inputs and outputs, and a form for the sizes that are not known.
"use strict";

function needsShapes({ warning, report }) {
  const conflicts = report.shape_conflicts.length > 0;
  return Boolean(warning) && (conflicts || report.inputs.some((input) => input.needs_shape));
}

function inputsTab({ compilation, source, signal }) {
  const { id, report } = compilation;
  const readOnly = () =>
    h("div.pair", endpointTable("Input", report.inputs), endpointTable("Output", report.outputs));
  if (!source.details) return h("div.column.inputs", readOnly());
  return h(
    "div.column.inputs",
    awaited(async () => {
      const details = await source.details(id);
      if (details.input_digest) return sizesForm(report, details, signal);
      return [notice("To compile it with other sizes, send the file again."), readOnly()];
    }),
  );
}

function sizesForm(report, details, signal) {
  const { options } = details;
  const isGiven = (input) =>
    report.function ? options.args.length > 0 : options.feeds.some((feed) => gives(feed, input));
  const shapes = new Map(report.inputs.map((input) => [input, shapeFields(input, isGiven(input))]));
  const fields = optionFields(options, signal, ["feeds", "args", "signature"]);

  function sizedOptions() {
    const sized = report.inputs.filter((input) => shapes.get(input).spec());
    if (report.function) {
      const args = report.inputs.map((input) => shapes.get(input).spec() || input.spec);
      return sized.length ? { args } : {};
    }
    const others = options.feeds.filter((feed) => !sized.some((input) => gives(feed, input)));
    return { feeds: [...others, ...sized.map((each) => `${each.name}=${shapes.get(each).spec()}`)] };
  }

  const request = (pressed) => [
    storedInput(details),
    pressed?.name === "signature"
      ? { ...fields.read(), signature: pressed.value, feeds: [], fetches: [] }
      : { ...fields.read(), ...sizedOptions() },
  ];
  const neededFirst = report.inputs.toSorted((a, b) => b.needs_shape - a.needs_shape);
  const needed = report.inputs.filter((input) => input.needs_shape).length;
  const hasSizes = [...shapes.values()].some(({ element }) => element.matches(".shape"));
  const form = submittingForm(
    request,
    signal,
    h(
      "div.pair",
      h(
        "div",
        endpointTable("Input", neededFirst, (input) => shapes.get(input).element, needed),
        h("details", { open: !hasSizes }, h("summary", "Options"), fields.element),
        h("p", h("button.primary", `Compile with these ${hasSizes ? "sizes" : "options"}`)),
      ),
      h("div", endpointTable("Output", report.outputs), signatureList(report.signatures)),
    ),
  );
  requestAnimationFrame(() => form.querySelector("input:invalid")?.focus());
  return form;
}

/** Whether a request's feed, which may name a signature's key, is for this input. */
function gives(feed, { name, key }) {
  const [fed] = feed.split("=").map((part) => part.trim());
  return [fed, `${fed}:0`].includes(name) || fed === key;
}

/** The first `needed` are all shown, since the form cannot be sent without them. */
function endpointTable(noun, endpoints, shapeOf = ({ spec }) => h("code", spec), needed = 0) {
  const row = (endpoint) => [
    h("span", endpoint.key && [h("strong", endpoint.key), " "], endpoint.name),
    shapeOf(endpoint),
  ];
  return h(
    "section",
    { ariaLabel: `${noun}s` },
    h("h2", counted(endpoints.length, noun.toLowerCase())),
    longList("ul.plain.endpoints", endpoints, row, Math.max(needed, LIST_BATCH)),
  );
}

function signatureList(signatures) {
  const row = ({ name, selected }) => [
    h("span", name),
    selected
      ? h("span.tag", "shown here")
      : h("button.link", { name: "signature", value: name, formNoValidate: true }, `Compile ${name}`),
  ];
  return (
    signatures.length > 1 && [
      h("h2", counted(signatures.length, "signature")),
      longList("ul.plain.endpoints", signatures, row),
    ]
  );
}
