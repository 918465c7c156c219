// The host ops by source line and reason, as the report groups them.
"use strict";

const NAMES_AT_FIRST = 3;

/** `show` has `hostOp(position, event)` and `cluster(name, event)`. It is null without a graph. */
function groupList(report, show) {
  if (!report.host_ops.length) return h("p.empty", "No op is left on the host.");
  // An older release stored the ops without grouping them.
  if (!report.groups.length) {
    return longList("ol.groups", report.host_ops, (op) => [
      h("h3", `${op.node} (${op.op})`),
      h("p", op.reason),
    ]);
  }
  const causes = new Map(
    report.groups.flatMap((group) => group.consequences.map((at) => [at, group])),
  );
  return longList("ol.groups", report.groups, (group, at) =>
    groupCard(group, causes.get(at), report, show),
  );
}

function groupTitle({ source, scope, host_ops }, report) {
  return source ? sourceLine(source) : scope || report.host_ops[host_ops[0]].op;
}

function groupCard(group, cause, report, show) {
  const lead = (text, go) => (show ? linkButton(text, go) : text);
  const clusterLink = (name) =>
    lead([clusterSwatch(name), name], (event) => show.cluster(name, event));
  const names = (items, render) =>
    items.length && longList("ul.inline", items, render, NAMES_AT_FIRST);
  const { source } = group;
  const held = group.consequences.reduce((sum, at) => sum + report.groups[at].host_ops.length, 0);
  return [
    h(
      "h3",
      { title: source?.file ?? "" },
      lead(wrappable(groupTitle(group, report)), (event) => show.hostOp(group.host_ops[0], event)),
      h("span.tag", group.code),
    ),
    source?.code && h("code.source", source.code),
    h("p", group.reason),
    group.cure && h("p.cure", h("strong", "Cure: "), group.cure),
    opList(group.host_ops, report, show),
    facts({
      "Because of": cause && groupTitle(cause, report),
      Follows: names(group.clusters_before, clusterLink),
      Precedes: names(group.clusters_after, clusterLink),
      Crossing: crossing(group),
      Work: group.flops && flopCount(group.flops),
      "Holds back": held && counted(held, "more op"),
    }),
  ];
}

/** The scope that the ops share is said once, which leaves the room to what tells them apart. */
function opList(positions, report, show) {
  const ops = positions.map((position) => ({ name: report.host_ops[position].node, position }));
  const scope = ops.length > 1 ? sharedScope(ops, 0) : "";
  const namesakes = Map.groupBy(ops, (op) => op.name);
  function entry({ name, position }) {
    const rest = name.slice(scope.length) || name;
    const call = namesakes.get(name).length > 1 && report.host_ops[position].calls.at(-1);
    return [
      show ? nameLink(rest, (event) => show.hostOp(position, event)) : wrappable(rest),
      call && h("small", ` in ${call.function}`),
    ];
  }
  return [
    h("p.muted.op-count", counted(ops.length, "op"), scope && [" in ", wrappable(scope)]),
    longList("ul.plain.ops", ops, entry, NAMES_AT_FIRST),
  ];
}

function crossing({ crossing_bytes: bytes, unsized_tensor_count: unsized }) {
  return [
    Number(bytes) && byteSize(bytes),
    unsized && `${counted(unsized, "tensor")} of unknown size`,
  ]
    .filter(Boolean)
    .join(" and ");
}
