// The service's latest compilations.
"use strict";

const START_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function recentCompilations() {
  return h(
    "section.recent",
    h("h2", "Recent compilations"),
    awaited(async () => {
      const compilations = await service.recent();
      if (!compilations.length) return h("p.empty", "Nothing has been compiled yet.");
      return table(
        ["Name", "State", "Ops compiled", "Clusters", "On the host", "Started"],
        compilations,
        recentCells,
      );
    }),
  );
}

function recentCells(entry) {
  const { id, state, label, compiled_op_count: compiled, host_op_count: host } = entry;
  const figures = [percent(compiled, host), number(entry.cluster_count), number(host)];
  return [
    h("a", { href: addressOf(id) }, label || shortId(id)),
    h(`span.tag.${state}`, state),
    ...figures.map((text) => state === "succeeded" && text),
    START_TIME.format(1000 * entry.start_time),
  ];
}

function shortId(id) {
  return id.slice(0, 12);
}

/** A label belongs to a request, not to its result, so only the list has it. */
async function labelOf(id) {
  const listed = await service.recent().catch(() => []);
  return (
    submissionOf(id)?.file.name || listed.find((entry) => entry.id === id)?.label || shortId(id)
  );
}
