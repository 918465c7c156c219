// The Passes tab: chooses a pass, and has the service draw the passes if it has not yet.
"use strict";

function passesTab(result) {
  const { compilation, source } = result;
  if (compilation.passes.some((pass) => pass.drawing_digest))
    return passChooser(compilation.passes, result);
  if (!source.passes) return h("div.column", notice("The passes were not saved in this file."));
  return awaited(
    async () => passChooser(await source.passes(compilation.id), result),
    "Running the passes again to draw them…",
  );
}

function passChooser(runs, result) {
  const { places, signal } = result;
  const passes = runs.map((run, at) => {
    const repeats = runs.slice(0, at).filter(({ name }) => name === run.name).length;
    const previous = runs[at - 1];
    const isIdle = previous?.after_digest === run.after_digest;
    return { ...run, previous, isIdle, key: repeats ? `${run.name}.${repeats + 1}` : run.name };
  });
  const first = passes.find((pass) => pass.previous && !pass.isIdle) ?? passes[0];
  const strip = choices(({ key }) => places.go({ tab: "passes", item: key }));
  const buttons = passes.map((pass) =>
    strip.button(pass, pass.isIdle ? h("span.muted", { title: "No change" }, pass.name) : pass.name),
  );
  const holder = h("div.awaited");
  const showPass = whenChanged(signal, (pass, whileShown) => {
    strip.press(pass);
    fill(
      holder,
      awaited(() => comparePass(pass, result, whileShown)),
    );
  });
  places.follow("passes", ({ item }) => showPass(passes.find(({ key }) => key === item) ?? first));
  return h(
    "div.passes",
    h("div.row.strip", { role: "group", ariaLabel: "Passes" }, buttons),
    holder,
  );
}
