// Follows one of the service's compilations until it has ended, and then shows the outcome.
"use strict";

const POLL_MILLISECONDS = 300;
const UNFINISHED = ["queued", "running"];

function progressCard(status, cancel) {
  return h(
    "div.card.progress",
    h("progress", { ariaLabel: "Working" }),
    status,
    button("Cancel", cancel),
  );
}

function endCard(title, message) {
  return h("div.card", h("h2", title), message, h("a", { href: "#" }, "Compile a file"));
}

async function followCompilation(id, page, signal) {
  fill(page, h("p.empty", "Loading…"));
  let outcome;
  try {
    const compilation = await untilEnded(id, page, signal);
    const retried =
      compilation.state === "failed" && (await resubmitWithoutDumps(compilation, signal));
    if (retried) return location.replace(addressOf(retried));
    outcome = outcomeOf(compilation, signal);
  } catch (error) {
    outcome =
      error.code === "NOT_FOUND"
        ? endCard(
            "No such compilation",
            notice(
              "The service does not have it: it may have been evicted from the cache. Send the file again.",
            ),
          )
        : endCard("The compilation cannot be shown", problem(error.message));
  }
  if (!signal.aborted) fill(page, outcome);
}

async function untilEnded(id, page, signal) {
  const stage = h("p", { role: "status" });
  const remark = h("div");
  const card = progressCard([stage, remark], () =>
    service.cancel(id, submissionOf(id)?.claim ?? "").then(
      ({ state }) =>
        fill(
          remark,
          UNFINISHED.includes(state) &&
            notice("Another request still wants it, so the work goes on."),
        ),
      (error) => fill(remark, problem(error.message)),
    ),
  );
  for (;;) {
    const compilation = await service.compilation(id, signal);
    if (!UNFINISHED.includes(compilation.state)) return compilation;
    const words = compilation.stage || compilation.state;
    if (stage.textContent !== words) stage.textContent = words;
    if (!card.isConnected) fill(page, card);
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

function outcomeOf(compilation, signal) {
  const { id, state, error } = compilation;
  if (state === "succeeded")
    return resultPage(compilation, service, signal, submissionOf(id)?.remark);
  if (state === "cancelled") return endCard("The compilation was cancelled");
  return endCard("The compilation failed", problem(error.message));
}
