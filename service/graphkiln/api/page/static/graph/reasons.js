// Joins the report to the drawing: why each op is on the host, and under which line it is listed.
"use strict";

const ADDED_REASON = "The service added it beside the clusters, to keep TensorFlow's behaviour.";

/** Gives each op on the host its `reason`, and its `group` if it has one. */
function addReasons(nodes, report) {
  const groups = new Map(report.groups.flatMap((group) => group.host_ops.map((at) => [at, group])));
  for (const node of nodes.filter((each) => each.isHostOp)) {
    const position = node.host_op ?? node.serves;
    const op = report.host_ops[position];
    node.group = groups.get(position);
    if (!op) node.reason ??= ADDED_REASON;
    else node.reason = node.helper ? `It is part of a guard. ${op.reason}` : op.reason;
  }
}

/** The line on the node's card, which for a gradient is its forward op's, or else its own. */
function shownFrame(node) {
  return node.group?.source ?? ownFrame(node);
}
