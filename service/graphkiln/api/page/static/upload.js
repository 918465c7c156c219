// The home page's form, which takes a file. A file that is dropped on any screen comes here.
"use strict";

const OPTIONS_KEY = "graphkiln-options";
/** The others name parts of one graph, so they would be wrong for the next. */
const LASTING_OPTIONS = ["targets", "policy", "semantics", "form"];

/** A promise of the input that was dropped last, until the form takes it. */
let dropped = null;

function takeDrops() {
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
      if (type !== "drop") return;
      dropped = droppedInput(event.dataTransfer);
      // The form reports it, though perhaps only after the browser would have.
      dropped.catch(() => {});
      if (currentPlace().id) location.hash = "";
      else dispatchEvent(new Event("inputdropped"));
    });
  }
}

function uploadForm(signal) {
  const saved = JSON.parse(sessionStorage.getItem(OPTIONS_KEY));
  const fields = optionFields(saved ?? {}, signal);
  const options = h("details", { open: saved !== null }, h("summary", "Options"), fields.element);
  const send = h("button.primary", { hidden: true });
  const refusal = h("div");
  let input;

  function request() {
    if (!input) throw new Error("Drop a graph here first, or choose a file.");
    return [input, fields.read()];
  }

  async function take(promisedInput) {
    // Whatever becomes of this one, the button must not send the one before.
    input = null;
    send.hidden = true;
    fill(refusal);
    try {
      input = await promisedInput;
    } catch (error) {
      return fill(refusal, problem(error.message));
    }
    Object.assign(send, { hidden: false, textContent: `Compile ${clipped(input.name, 40)}` });
    form.requestSubmit();
  }

  function takeDropped() {
    if (dropped) take(dropped);
    dropped = null;
  }

  function picker(properties) {
    function onchange({ target }) {
      take(chosenInput(target.files));
      // Or choosing the same file again would not count as a change.
      target.value = "";
    }
    return h("input", { type: "file", onchange, ...properties });
  }

  const form = submittingForm(request, signal, h("p.row", send), options);
  form.oninput = () => {
    const chosen = fields.read();
    const lasting = Object.fromEntries(LASTING_OPTIONS.map((name) => [name, chosen[name]]));
    sessionStorage.setItem(OPTIONS_KEY, JSON.stringify(lasting));
  };
  addEventListener("inputdropped", takeDropped, { signal });
  takeDropped();
  return [
    h(
      "label.drop",
      picker({}),
      h("strong", "Drop a graph here, or choose a file"),
      h("span.muted", "A GraphDef, a function, a .meta file, or a SavedModel's folder, zip or tar"),
    ),
    h("label.folder", picker({ webkitdirectory: true }), "Choose a SavedModel's folder"),
    refusal,
    form,
  ];
}
