// Shows what the address names, or the one compilation of a page that was written as a file.
"use strict";

function setTitle(text) {
  document.getElementById("title").textContent = text;
  document.title = text ? `${text} · graphkiln` : "graphkiln";
}

function showEmbedded(element, page) {
  const { label, compilation, source } = readEmbedded(element);
  document.getElementById("service-links").remove();
  setTitle(label);
  fill(page, resultPage(compilation, source, new AbortController().signal));
}

function homePage(signal) {
  return h(
    "div.home",
    h("h2.lead", "See what XLA compiles in your graph, and why the rest stays on the host."),
    uploadForm(signal),
    recentCompilations(),
  );
}

function followAddress(page) {
  let shownId;
  let visit;
  function route() {
    const { id } = currentPlace();
    if (id === shownId) return;
    shownId = id;
    visit?.abort();
    visit = new AbortController();
    const { signal } = visit;
    setTitle("");
    if (!id) return fill(page, homePage(signal));
    followCompilation(id, page, signal);
    labelOf(id).then((label) => signal.aborted || setTitle(label));
  }
  addEventListener("hashchange", route);
  route();
}

addEventListener("DOMContentLoaded", () => {
  const page = document.querySelector("main");
  const embedded = document.getElementById("embedded");
  if (embedded) showEmbedded(embedded, page);
  else followAddress(page);
});
