// The headline figures of a compilation.
"use strict";

function summary({ report, artifacts }) {
  const { compiled_op_count: ops, compiled_flops: flops, unsized_op_count: unsized } = report;
  const allOps = ops + report.host_ops.length;
  const allFlops = flops + report.host_flops;
  const executables = artifacts.filter(({ kind }) => ["executable", "entry"].includes(kind));
  const built = new Set(executables.map(({ cluster }) => cluster));
  const lacking = report.clusters.length - built.size;
  // Until each cluster has its executable, "compiled" would promise too much.
  const fate = lacking ? "in clusters" : "compiled";
  const work = h(
    "span",
    { title: unsized ? `${counted(unsized, "op")} of unknown size` : "" },
    allFlops ? `of ${unsized ? "at least" : "about"} ${flopCount(allFlops)}` : "none counted",
  );
  return h(
    "section.summary",
    { ariaLabel: "Summary" },
    figure(
      number(report.clusters.length),
      report.clusters.length === 1 ? "cluster" : "clusters",
      lacking ? `${number(lacking)} with no executable` : counted(executables.length, "executable"),
    ),
    share(ops, report.host_ops.length, `of ops ${fate}`, `${number(ops)} of ${number(allOps)}`),
    share(flops, report.host_flops, `of flops ${fate}`, work),
    figure(
      number(report.host_ops.length),
      "on the host",
      report.groups.length && `in ${counted(report.groups.length, "group")}`,
    ),
  );
}

/** Why executables are lacking. Where a form can mend that, it spares the reader the syntax. */
function shortfallNotice({ id, warning, report }, source) {
  if (!warning) return null;
  const waiting = report.clusters.filter((cluster) => !cluster.binding).length;
  const hasForm = source.details && report.inputs.some((input) => input.needs_shape);
  const link = (text) => source.details && h("a", { href: addressOf(id, "inputs") }, text);
  if (!hasForm || report.shape_conflicts.length)
    return notice(warning, " ", link("Change the request."));
  return notice(
    `${number(waiting)} of ${counted(report.clusters.length, "cluster")} cannot be compiled yet, `,
    "because the graph leaves some sizes open. ",
    link("Fill in the sizes of its inputs."),
  );
}

function share(compiled, host, meaning, note) {
  const whole = compiled + host;
  return figure(percent(compiled, host), meaning, [whole && bar(compiled / whole), note]);
}

function figure(value, meaning, note) {
  return h("div", h("p", h("strong", value), ` ${meaning}`), h("small", note));
}
