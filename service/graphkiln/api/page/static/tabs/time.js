// The Time tab: the step times that jobs measured, and the compilation's own wall time.
"use strict";

const ROUTE_TITLES = {
  plain: "Plain TensorFlow",
  compiled: "Compiled",
  "host-convolutions": "Compiled, with convolutions on the host",
};

function timeTab({ compilation, source }) {
  const stages = Object.entries(compilation.seconds).sort(([, a], [, b]) => b - a);
  const passes = compilation.passes.map(({ name, seconds }) => [name, seconds]);
  return h(
    "div.column",
    source.details &&
      h(
        "section.steps",
        { ariaLabel: "Step times" },
        h("h2", "Step times that jobs measured"),
        awaited(async () => stepTimes((await source.details(compilation.id)).verdicts)),
      ),
    h("h2", "Time to compile"),
    h(
      "p.muted",
      "Wall time of the run that made this result. A later request for it comes from the cache.",
    ),
    h(
      "div.pair",
      timeTable("Stage", "By stage, longest first", stages),
      timeTable("Pass", "By pass, in order", passes),
    ),
  );
}

function stepTimes(verdicts) {
  if (!verdicts.length) return h("p.muted", "No job has timed this compilation.");
  return verdicts.map(({ route: winner, machine, step_seconds: seconds }) => {
    const times = Object.entries(seconds).sort(([, a], [, b]) => a - b);
    const longest = Math.max(...Object.values(seconds));
    return h(
      "div.times",
      h("h3", machine),
      table(["Route", "Step", "Against plain", ""], times, ([route, time]) => [
        [ROUTE_TITLES[route] ?? route, route === winner && [" ", h("span.tag.added", "chosen")]],
        duration(time),
        route !== "plain" && seconds.plain && `${(time / seconds.plain).toFixed(2)}× the time`,
        bar(time / longest),
      ]),
    );
  });
}

function timeTable(heading, title, times) {
  const longest = Math.max(...times.map(([, seconds]) => seconds));
  return h(
    "section.times",
    h("h3", title),
    table([heading, "Time", ""], times, ([name, seconds]) => [
      name,
      duration(seconds),
      bar(seconds / longest),
    ]),
  );
}
