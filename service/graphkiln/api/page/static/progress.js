// Follows one of the service's compilations until it has ended, and then shows the outcome.
"use strict";

const POLL_MILLISECONDS = 300;
const UNFINISHED = ["queued", "running"];

function progressCard(status, cancel) {
  return h(
    "div.card.progress",
    h("progress", { ariaLabel: "Working" }),
    status,
    cancel && button("Cancel", cancel),
  );
}

function endCard(title, ...content) {
  return h("div.card", h("h2", title), content, h("p", h("a", { href: "#" }, "Send another file")));
}

async function followCompilation(id, page, signal) {
  fill(page, h("p.empty", "Loading…"));
  let outcome;
  try {
    const compilation = await untilEnded(id, page, signal);
    forgetClaims(id);
    outcome = await outcomeOf(compilation, signal);
  } catch (error) {
    const evicted = "The service does not have it: it may have been evicted from the cache.";
    outcome =
      error.code === "NOT_FOUND"
        ? endCard("No such compilation", notice(evicted))
        : endCard("The compilation cannot be shown", problem(error.message));
  }
  if (signal.aborted) return;
  fill(page, outcome);
  page.querySelector(".card input")?.focus();
}

async function untilEnded(id, page, signal) {
  const stage = h("p", { role: "status" });
  const remark = h("div");

  async function cancel() {
    let state;
    try {
      for (const claim of claimsOn(id)) ({ state } = await service.cancel(id, claim));
    } catch (error) {
      return fill(remark, problem(error.message));
    }
    const goesOn = "Your request is withdrawn. The work goes on while anyone else wants it.";
    fill(remark, UNFINISHED.includes(state) && notice(goesOn));
  }

  const card = progressCard([stage, remark], claimsOn(id).length && cancel);
  for (;;) {
    const compilation = await service.compilation(id, signal);
    if (!UNFINISHED.includes(compilation.state)) return compilation;
    const words = compilation.stage || compilation.state;
    if (stage.textContent !== words) stage.textContent = words;
    if (!card.isConnected) fill(page, card);
    await pause(POLL_MILLISECONDS);
  }
}

async function outcomeOf(compilation, signal) {
  const { id, state, error } = compilation;
  if (state === "succeeded") return resultPage(compilation, service, signal);
  const again = resendForm(await service.details(id), signal);
  if (state === "cancelled") return endCard("The compilation was cancelled", again);
  return endCard("The compilation failed", problem(error.message), again);
}

function resendForm(details, signal) {
  if (!details.input_digest) return null;
  const input = storedInput(details);
  const fields = optionFields(details.options, signal);
  return submittingForm(
    () => [input, fields.read()],
    signal,
    fields.element,
    h("p", h("button.primary", `Compile ${clipped(input.name, 40)} again`)),
  );
}

/** The input of the compilation on view. */
function storedInput({ label, input_digest }) {
  return { name: currentPlace().name || label || "the graph", digest: input_digest };
}
