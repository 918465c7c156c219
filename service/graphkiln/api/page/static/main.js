// Shows what the address names, or the one compilation of a page that was written as a file.
"use strict";

function setTitle(text, targets = []) {
  fill(document.getElementById("title"), text);
  fill(document.getElementById("targets-asked"), targets.join(", "));
  document.title = text ? `${text} · graphkiln` : "graphkiln";
}

function showEmbedded(element, page) {
  const { label, compilation, source } = readEmbedded(element);
  document.getElementById("service-links").remove();
  setTitle(label, [...new Set(compilation.artifacts.map(({ target }) => target).filter(Boolean))]);
  fill(page, resultPage(compilation, source, new AbortController().signal));
}

function homePage(signal) {
  return h(
    "div.home",
    h("h2.lead", "See what XLA compiles in your graph, and why the rest stays on the host."),
    uploadForm(signal),
    recentCompilations(signal),
  );
}

/** The same id is shown anew too: a request that failed may be running again. */
function goToCompilation(id, name) {
  history.pushState(null, "", compilationAddress(id, name));
  dispatchEvent(new Event("submitted"));
}

async function showTitle(signal) {
  const { id, name } = currentPlace();
  setTitle(name);
  // The page itself says why a compilation cannot be shown.
  const { label, options } = await service.details(id).catch(() => ({}));
  if (!signal.aborted) setTitle(name || label || options?.function || shortId(id), options?.targets);
}

function followAddress(page) {
  let shown;
  let visit;
  const onView = () => JSON.stringify([currentPlace().id, currentPlace().name]);
  function show() {
    shown = onView();
    visit?.abort();
    visit = new AbortController();
    const { id } = currentPlace();
    setTitle("");
    if (!id) return fill(page, homePage(visit.signal));
    followCompilation(id, page, visit.signal);
    showTitle(visit.signal);
  }
  addEventListener("hashchange", () => shown === onView() || show());
  addEventListener("submitted", show);
  takeDrops();
  show();
}

addEventListener("DOMContentLoaded", () => {
  const page = document.querySelector("main");
  const embedded = document.getElementById("embedded");
  if (embedded) showEmbedded(embedded, page);
  else followAddress(page);
});
