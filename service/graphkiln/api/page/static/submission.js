// Sends an input to the service, and keeps the claims with which its sender can cancel it.
//
// An input is `{name, file}`, or `{name, digest}` if the service has it. Options are the JSON form
// of CompileOptions.
"use strict";

const QUERY_NAMES = {
  fetches: "fetch",
  feeds: "feed",
  targets: "target",
  args: "arg",
  aliases: "alias",
  artifacts: "artifact",
  passes: "pass",
};
const LONGEST_LABEL = 256;

/** Goes to the compilation's address. */
async function submit({ name, file, digest }, options, signal) {
  const query = new URLSearchParams({ label: name.slice(-LONGEST_LABEL), wait: false });
  if (!file) query.set("digest", digest);
  // Only a job can ask for TensorFlow's executables.
  for (const [option, values] of Object.entries({ ...options, executables: "" })) {
    for (const value of [values].flat().filter(Boolean))
      query.append(QUERY_NAMES[option] ?? option, value);
  }
  // To fetch, a file that cannot be read looks like an outage.
  await file?.slice(0, 1).arrayBuffer().catch(unreadable);
  const { id, claim } = await service.compile(file, query, signal);
  if (claim) localStorage.setItem(claimsKey(id), [...claimsOn(id), claim].join(" "));
  goToCompilation(id, name);
}

function unreadable() {
  throw new Error("The file cannot be read: it may have changed or moved. Choose it again.");
}

/** Shared among a browser's tabs, so that one Cancel withdraws all of a person's requests. */
function claimsOn(id) {
  return localStorage.getItem(claimsKey(id))?.split(" ") ?? [];
}

function forgetClaims(id) {
  localStorage.removeItem(claimsKey(id));
}

function claimsKey(id) {
  return `graphkiln-claims-${id}`;
}

/** A form that shows its progress and its refusal. `request` gives `[input, options]`. */
function submittingForm(request, signal, ...content) {
  const outcome = h("div.outcome");
  let attempt;
  async function onsubmit(event) {
    event.preventDefault();
    attempt?.abort();
    const own = (attempt = new AbortController());
    try {
      const [input, options] = request(event.submitter);
      const status = h("p", { role: "status" }, `Sending ${input.name}`);
      fill(
        outcome,
        progressCard(status, () => own.abort()),
      );
      await submit(input, options, AbortSignal.any([signal, own.signal]));
      fill(outcome);
    } catch (error) {
      if (own === attempt) fill(outcome, error.name !== "AbortError" && problem(error.message));
    }
  }
  return h("form.request", { onsubmit }, outcome, content);
}
