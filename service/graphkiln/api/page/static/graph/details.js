// What is known of the chosen box.
"use strict";

const FOLD_KINDS = {
  body: "Body of a branch, loop or call",
  cluster: "Cluster, compiled as one program",
  scope: "Name scope",
  range: "Neighbours in the graph's order",
  ends: "Nodes at one end of the graph",
};
const LINKS_AT_FIRST = 10;

/** `explain` gives a node's or a cluster's part of the report, where there is one. */
function boxDetails(box, view, explain = () => null) {
  // Each action replaces the button that was pressed, so the focus needs somewhere to go.
  const thenFocus = (action) => () => {
    action();
    view.canvas.focus();
  };
  const link = (target, text) =>
    nameLink(
      text,
      thenFocus(() => view.reveal(target)),
    );
  const isOpen = view.unfolding.isOpen(box);
  return [
    h("h2", wrappable(box.node?.name ?? box.title)),
    !box.node && h("p.muted", `${FOLD_KINDS[box.kind]} · ${boxContents(box)}`),
    box.node?.change && longList("ul.plain.differences", box.node.differences, wrappable),
    h(
      "p.row",
      box.children.length &&
        button(
          isOpen ? "Fold" : "Unfold",
          thenFocus(() => view.toggle(box)),
        ),
      box.parent.parent &&
        button(
          "Fold the box around it",
          thenFocus(() => foldParent(box, view)),
        ),
    ),
    explain(box),
    box.node && nodeDetails(box.node, link),
    section("Holds", box.children, (child) => [
      link(child, child.title),
      " ",
      h("small", boxContents(child)),
    ]),
  ];
}

function foldParent(box, view) {
  view.unfolding.close(box.parent);
  view.reveal(box.parent);
}

function nodeDetails(node, link) {
  const nodeLink = (other) => link(other.box, other.name);
  const input = (tensor) => [
    link(tensor.node.box, tensorName(tensor)),
    " ",
    h("small", tensor.node.specs?.[tensor.output]),
  ];
  return [
    facts({
      Op: node.op,
      Shapes:
        node.specs?.length &&
        longList("ul.plain", node.specs, (spec) => h("code", spec), LINKS_AT_FIRST),
      Device: node.device || "not set",
      Cluster: node.cluster ? [clusterSwatch(node.cluster), node.cluster] : "none",
      Inside: node.parent && [nodeLink(node.parent), ` (${node.body})`],
      Origin: node.added && "added by the service",
      "Listed under": listedUnder(node),
    }),
    stackDetails(node.stack),
    section("Inputs", node.inputs, input),
    section("Waits for", node.waits, (each) => nodeLink(each)),
    section("Used by", node.readers, (each) => nodeLink(each)),
  ];
}

function listedUnder(node) {
  const [listed, own] = [node.group?.source, ownFrame(node)].map((at) => at && sourceLine(at));
  return listed && listed !== own && `${listed}, the line of the op that it serves`;
}

function section(title, items, render) {
  return items.length && [h("h3", title), longList("ul.plain", items, render, LINKS_AT_FIRST)];
}

function stackDetails(stack) {
  const frames = (chosen) =>
    h(
      "ol.stack",
      chosen.map((frame) =>
        h(
          "li",
          { title: frame.file, className: frame.own ? "" : "muted" },
          h("strong", sourceLine(frame)),
          frame.function && ` in ${frame.function}`,
          frame.code && h("code.source", frame.code),
        ),
      ),
    );
  const own = stack.filter((frame) => frame.own);
  return (
    stack.length && [
      h("h3", "Stack, innermost last"),
      frames(own),
      own.length < stack.length &&
        h(
          "details",
          h("summary", `With libraries: ${counted(stack.length, "frame")}`),
          frames(stack),
        ),
    ]
  );
}
