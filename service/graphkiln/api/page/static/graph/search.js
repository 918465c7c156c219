// Finds nodes by name, op and source line.
"use strict";

/** The nodes that have every word of the query, the likeliest first. */
function matchingNodes(nodes, query) {
  const words = query.toLowerCase().split(/\s+/);
  const framesByWord = words.map(() => new Map());
  // Many nodes share a stack, so each is searched once.
  function stackHas(stack, at) {
    if (!framesByWord[at].has(stack)) {
      framesByWord[at].set(
        stack,
        stack.some((frame) => frame.own && frameHas(frame, words[at])),
      );
    }
    return framesByWord[at].get(stack);
  }
  const matches = nodes.filter((node) => {
    const text = `${node.name} ${node.op}`.toLowerCase();
    return words.every((word, at) => text.includes(word) || stackHas(node.stack, at));
  });
  const ranks = new Map(matches.map((node) => [node, rankOf(node, words[0])]));
  return matches.sort((a, b) => ranks.get(a) - ranks.get(b));
}

function rankOf(node, word) {
  const [name, op] = [node.name.toLowerCase(), node.op.toLowerCase()];
  const bestFirst = [
    name === word,
    op === word,
    op.includes(word),
    name.includes(word),
    node.isHostOp,
    true,
  ];
  return bestFirst.indexOf(true);
}

function frameHas({ file, line, code }, word) {
  // `train.py:4` is not to find line 42.
  if (/:\d+$/.test(word)) return `${file}:${line}`.toLowerCase().endsWith(word);
  return `${sourceLine({ file, line: "" })} ${code}`.toLowerCase().includes(word);
}

function searchBox(nodes, reveal) {
  const results = h("div.results", { hidden: true });
  const input = h("input", {
    type: "search",
    ariaLabel: "Search nodes",
    placeholder: "Search by name, op or file.py:line",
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
    const matches = matchingNodes(nodes, query);
    const count = h("p.muted", { role: "status" }, `${counted(matches.length, "node")} found`);
    fill(results, count, longList("ul", matches, result));
  }

  function result(node) {
    const frame = ownFrame(node);
    const about = [node.op, node.isHostOp && `${HOST_SIGN} host`, frame && sourceLine(frame)];
    return button(
      [h("span", node.name), h("small", about.filter(Boolean).join(" · "))],
      () => {
        input.focus();
        results.hidden = true;
        reveal(node);
      },
      { className: "choice" },
    );
  }

  function pressKey(event) {
    if (event.key === "ArrowDown" && results.hidden) search();
    const stops = [input, ...results.querySelectorAll("li button")];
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
