// Makes elements. Strings always become text nodes, so nothing that a user named is ever markup.
"use strict";

const LIST_BATCH = 50;

/** `h("p.note", {title: "x"}, "text", child)`. The properties are optional; `onclick` listens. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, children);
}

/** Replaces an element's children, leaving out those that are absent, false or empty. */
function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

function button(text, onclick, properties = {}) {
  return h("button", { type: "button", onclick, ...properties }, text);
}

function linkButton(text, onclick) {
  return button(text, onclick, { className: "link" });
}

/** A link that takes one line, however long the name. */
function nameLink(name, onclick) {
  return button(clipped(name, LONGEST_NAME), onclick, { className: "link name", title: name });
}

/** Buttons of which one at a time is pressed. Returns a function that makes the next one. */
function choices() {
  let pressed;
  return (content, choose) =>
    button(
      content,
      ({ currentTarget }) => {
        if (pressed) pressed.ariaPressed = "false";
        pressed = currentTarget;
        pressed.ariaPressed = "true";
        choose();
      },
      { className: "choice", ariaPressed: "false" },
    );
}

function notice(...content) {
  return h("p.notice", { role: "status" }, content);
}

function problem(...content) {
  return h("p.notice.problem", { role: "alert" }, content);
}

/** An element that holds what `make` resolves to, or the message of its error. */
function awaited(make) {
  const holder = h("div.awaited", h("p.empty", { role: "status" }, "Loading…"));
  make().then(
    (content) => fill(holder, content),
    (error) => fill(holder, problem(error.message)),
  );
  return holder;
}

/** Puts `items` into `list` a batch at a time, since a report may have thousands. */
function inBatches(list, items, render, atFirst = LIST_BATCH) {
  let shown = 0;
  const more = button("", () => showMore(LIST_BATCH), { className: "link more" });
  function showMore(batch) {
    list.append(...items.slice(shown, shown + batch).map((item, at) => render(item, shown + at)));
    shown += batch;
    more.hidden = shown >= items.length;
    more.textContent = `${number(items.length - shown)} more…`;
  }
  showMore(atFirst);
  return more;
}

function longList(selector, items, render, atFirst) {
  const list = h(selector);
  return [list, inBatches(list, items, (item, at) => h("li", render(item, at)), atFirst)];
}

function table(headings, items, cellsOf) {
  const body = h("tbody");
  const row = (item, at) =>
    h(
      "tr",
      cellsOf(item, at).map((cell) => h("td", cell)),
    );
  const more = inBatches(body, items, row);
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((heading) => h("th", heading)),
    ),
  );
  return h("div.table", h("table", head, body), more);
}

/** A list of `{term: description}`, without the empty ones. */
function facts(described) {
  const known = Object.entries(described).filter(([, description]) => description);
  return h(
    "dl.facts",
    known.map(([term, description]) => [h("dt", term), h("dd", description)]),
  );
}

function bar(fraction) {
  return h("span.bar", styled(h("span"), { width: `${100 * fraction}%` }));
}
