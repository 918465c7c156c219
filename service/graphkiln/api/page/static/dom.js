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

/** A whole name, which breaks into lines after its slashes. */
function wrappable(name) {
  return name.split(/(?<=\/)/).flatMap((part, at) => (at ? [h("wbr"), part] : part));
}

function nameLink(name, onclick) {
  return linkButton(wrappable(name), onclick);
}

/** Buttons for values, of which one at a time is pressed. A click only calls `choose`. */
function choices(choose) {
  const buttons = new Map();
  return {
    button(value, content) {
      const properties = { className: "choice", ariaPressed: "false" };
      const made = button(content, () => choose(value), properties);
      buttons.set(value, made);
      return made;
    },
    press(value) {
      for (const [each, made] of buttons) made.ariaPressed = String(each === value);
      return buttons.get(value);
    },
  };
}

/** Passes on only a value that is new, with a signal that aborts when the next one comes. */
function whenChanged(signal, show) {
  let shown;
  let showing;
  return (value) => {
    if (value === shown) return;
    shown = value;
    showing?.abort();
    showing = new AbortController();
    show(value, AbortSignal.any([signal, showing.signal]));
  };
}

function notice(...content) {
  return h("p.notice", { role: "status" }, content);
}

function problem(...content) {
  return h("p.notice.problem", { role: "alert" }, content);
}

/** An element that holds what `make` resolves to, or the message of its error. */
function awaited(make, waiting = "Loading…") {
  const holder = h("div.awaited");
  function attempt() {
    fill(holder, h("p.empty", { role: "status" }, waiting));
    make().then(
      (content) => fill(holder, content),
      (error) => fill(holder, problem(error.message, " ", linkButton("Try again", attempt))),
    );
  }
  attempt();
  return holder;
}

/**
 * Puts `items` into `list` a batch at a time, since a report may have thousands.
 * Returns the button for more, whose `reach(position)` shows the items up to that one.
 */
function inBatches(list, items, render, atFirst = LIST_BATCH) {
  let shown = 0;
  const more = button("", () => showMore(LIST_BATCH, focusOn), { className: "link more" });
  function showMore(batch, withFirst) {
    const added = items.slice(shown, shown + batch).map((item, at) => render(item, shown + at));
    list.append(...added);
    // The button moves away or goes, so the focus has to pass on before it does.
    withFirst?.(added[0]);
    shown += batch;
    more.hidden = shown >= items.length;
    more.textContent = `${number(items.length - shown)} more…`;
  }
  more.reach = (position) => position >= shown && showMore(position - shown + LIST_BATCH);
  showMore(atFirst);
  return more;
}

function focusOn(item) {
  (item.querySelector("a, button, input") ?? Object.assign(item, { tabIndex: -1 })).focus();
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
