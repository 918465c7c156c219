// The service's latest compilations, kept up to date.
"use strict";

const START_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const BUSY_REFRESH_MILLISECONDS = 1000;
const IDLE_REFRESH_MILLISECONDS = 4000;
const LONGEST_CAUSE = 240;

function recentCompilations(signal) {
  const holder = h("div", h("p.empty", { role: "status" }, "Loading…"));
  keepListed(holder, signal).catch((error) => fill(holder, problem(error.message)));
  return h("section.recent", h("h2", "Recent compilations"), holder);
}

async function keepListed(holder, signal) {
  let shown;
  let entries = [];
  while (!signal.aborted) {
    if (!shown || !document.hidden) entries = await service.recent(signal);
    const listed = JSON.stringify(entries);
    if (listed !== shown) {
      const focused = holder.contains(document.activeElement) && document.activeElement.href;
      fill(holder, recentTable(entries));
      [...holder.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
    }
    shown = listed;
    const isBusy = entries.some(({ state }) => UNFINISHED.includes(state));
    await pause(isBusy ? BUSY_REFRESH_MILLISECONDS : IDLE_REFRESH_MILLISECONDS);
  }
}

function recentTable(entries) {
  if (!entries.length) return h("p.empty", "Nothing has been compiled yet.");
  const headings = ["Name", "State", "Executables", "Ops in clusters", "Sent", "Id"];
  return table(headings, entries, recentCells);
}

function recentCells(entry) {
  const { id, state, label, options, error, cluster_count, executable_count } = entry;
  const figures = [
    cluster_count ? `${number(executable_count)} for ${counted(cluster_count, "cluster")}` : "none",
    percent(entry.compiled_op_count, entry.host_op_count),
  ];
  return [
    [
      h("a", { href: compilationAddress(id, label) }, label || shortId(id)),
      h("small", options),
      state === "failed" && h("small.cause", clipped(error.message, LONGEST_CAUSE)),
    ],
    h(`span.tag.${state}`, state),
    ...figures.map((text) => state === "succeeded" && text),
    START_TIME.format(1000 * entry.start_time),
    h("code", shortId(id)),
  ];
}

function shortId(id) {
  return id.slice(0, 8);
}
