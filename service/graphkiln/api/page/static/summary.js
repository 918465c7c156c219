// The headline figures of a compilation.
"use strict";

function summary({ report, failures }) {
  const { compiled_op_count: ops, compiled_flops: flops, unsized_op_count: unsized } = report;
  const allOps = ops + report.host_ops.length;
  const allFlops = flops + report.host_flops;
  const unlowered = report.clusters.filter((cluster) => !cluster.binding).length;
  const unknown = unsized ? `; ${counted(unsized, "op")} of unknown size` : "";
  const clusterNotes = [
    unlowered && `${number(unlowered)} not lowered`,
    failures.length && `${counted(failures.length, "executable")} failed`,
  ];
  return h(
    "section.summary",
    { ariaLabel: "Summary" },
    share(ops, report.host_ops.length, "of ops compiled", `${number(ops)} of ${number(allOps)}`),
    share(
      flops,
      report.host_flops,
      "of flops compiled",
      (allFlops ? `of about ${flopCount(allFlops)}` : "none counted") + unknown,
    ),
    figure(
      number(report.clusters.length),
      report.clusters.length === 1 ? "cluster" : "clusters",
      clusterNotes.filter(Boolean).join(", "),
    ),
    figure(
      number(report.host_ops.length),
      "on the host",
      report.groups.length && `in ${counted(report.groups.length, "group")}`,
    ),
  );
}

function share(compiled, host, meaning, note) {
  const whole = compiled + host;
  return figure(percent(compiled, host), meaning, [whole && bar(compiled / whole), note]);
}

function figure(value, meaning, note) {
  return h("div", h("p", h("strong", value), ` ${meaning}`), h("small", note));
}
