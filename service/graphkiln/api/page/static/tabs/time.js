// The Time tab: wall time by stage and by pass.
"use strict";

function timeTab({ compilation }) {
  const stages = Object.entries(compilation.seconds).sort(([, a], [, b]) => b - a);
  const passes = compilation.passes.map(({ name, seconds }) => [name, seconds]);
  return h(
    "div.column",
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

function timeTable(heading, title, times) {
  const longest = Math.max(...times.map(([, seconds]) => seconds));
  return h(
    "section.times",
    h("h2", title),
    table([heading, "Time", ""], times, ([name, seconds]) => [
      name,
      duration(seconds),
      bar(seconds / longest),
    ]),
  );
}
