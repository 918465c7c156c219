// The host ops by source line and reason, as the report groups them.
"use strict";

const NAMES_AT_FIRST = 3;

/** `show` has `hostOp(position)` and `cluster(name)`, or is null when there is no graph to lead to. */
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
  const opLink = (position) => {
    const { node } = report.host_ops[position];
    return show ? nameLink(node, () => show.hostOp(position)) : node;
  };
  const clusterLink = (name) => lead([clusterSwatch(name), name], () => show.cluster(name));
  const names = (items, render) =>
    items.length && longList("ul.inline", items, render, NAMES_AT_FIRST);
  const { source } = group;
  const held = group.consequences.reduce((sum, at) => sum + report.groups[at].host_ops.length, 0);
  return [
    h(
      "h3",
      { title: source?.file ?? "" },
      lead(groupTitle(group, report), () => show.hostOp(group.host_ops[0])),
      h("span.tag", group.code),
    ),
    source?.code && h("code.source", source.code),
    h("p", group.reason),
    group.cure && h("p.cure", h("strong", "Cure: "), group.cure),
    facts({
      "Because of": cause && groupTitle(cause, report),
      [counted(group.host_ops.length, "op")]: names(group.host_ops, opLink),
      Follows: names(group.clusters_before, clusterLink),
      Precedes: names(group.clusters_after, clusterLink),
      Crossing: crossing(group),
      Work: group.flops && flopCount(group.flops),
      "Holds back": held && counted(held, "more op"),
    }),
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
