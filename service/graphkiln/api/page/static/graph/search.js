// The search field of a graph, and its list of matches.
"use strict";

const SEARCH_KEY = "/";

/** Moves the focus to a search field within `panel`, unless the key is being typed as text. */
function pressSearchKey(event, panel) {
  const { key, target, ctrlKey, metaKey } = event;
  if (key !== SEARCH_KEY || ctrlKey || metaKey || target.matches("input, textarea, select")) return;
  const field = [...(target.closest(".stage") ?? panel).querySelectorAll(".search input")].at(-1);
  if (!field) return;
  event.preventDefault();
  field.focus();
  field.select();
}

function searchBox(boxes, reveal) {
  const results = h("div.results", { hidden: true });
  const input = h("input", {
    type: "search",
    ariaLabel: "Search nodes",
    ariaKeyShortcuts: SEARCH_KEY,
    placeholder: `Press ${SEARCH_KEY} to search by name, op or line`,
    oninput: search,
    onfocus: search,
    onclick: search,
  });
  const box = h("div.search", { role: "search", onkeydown: pressKey }, input, results);
  box.addEventListener(
    "focusout",
    (event) => (results.hidden ||= !box.contains(event.relatedTarget)),
  );
  // Not every browser gives a clicked button the focus, and losing it would hide the results.
  results.onmousedown = (event) => event.preventDefault();

  function search() {
    const query = input.value.trim();
    results.hidden = !query;
    if (!query) return fill(results);
    const matches = matchingBoxes(boxes, query);
    const clusters = matches.filter((match) => !match.node).length;
    const found = [
      clusters && counted(clusters, "cluster"),
      counted(matches.length - clusters, "node"),
    ];
    const count = h("p.muted", { role: "status" }, `${found.filter(Boolean).join(" and ")} found`);
    fill(results, count, longList("ul", matches, result));
  }

  function result(match) {
    const { node } = match;
    const frame = node && shownFrame(node);
    const about = node
      ? [node.op, node.isHostOp && `${HOST_SIGN} host`, frame && sourceLine(frame)]
      : [boxContents(match)];
    return button(
      [
        h("span", wrappable(node?.name ?? match.title)),
        h("small", about.filter(Boolean).join(" · ")),
      ],
      () => {
        results.hidden = true;
        reveal(match);
      },
      { className: "choice" },
    );
  }

  function pressKey(event) {
    if (event.key === "ArrowDown" && results.hidden) search();
    const stops = [input, ...results.querySelectorAll("button:not([hidden])")];
    const at = stops.indexOf(event.target);
    if (event.key === "ArrowDown") stops[at + 1]?.focus();
    else if (event.key === "ArrowUp") stops[at - 1]?.focus();
    else if (event.key === "Enter" && at === 0) stops[1]?.click();
    else if (event.key === "Escape") input.focus();
    else return;
    if (event.key === "Escape") results.hidden = true;
    event.preventDefault();
  }

  return box;
}
