// A cluster's IR as text, stored or made on demand, a page at a time.
"use strict";

const TEXT_PAGE_CHARACTERS = 50_000;
const STAGES_ON_DEMAND = ["hlo", "optimized_hlo"];
const JOB_HLO_NOTE =
  "This was optimized by jaxlib's XLA. The job runs what its own TensorFlow's XLA made, which may differ.";

/** Each is `{key, title, load}`, and may have a `note` and a `download`. */
function irTexts(cluster, artifacts, { compilation, source }) {
  const has = (kind) => artifacts.some((artifact) => artifact.kind === kind);
  const canMakeHlo = source.hlo && has("stablehlo");
  const stored = (artifact) => ({
    key: [artifact.kind, artifact.target].filter(Boolean).join("."),
    title: artifactTitle(artifact),
    load: () => source.blob(artifact.digest),
  });
  function onDemand(kind) {
    const { title, suffix } = ARTIFACT_KINDS[kind];
    const load = () => source.hlo(compilation.id, cluster.name, kind);
    const note = has("entry") && kind === "optimized_hlo" && JOB_HLO_NOTE;
    const download = (blob) => downloadButton(title, fileName(cluster.name, suffix), () => blob);
    return { key: kind, title, load, note, download };
  }
  const kinds = Object.keys(ARTIFACT_KINDS).filter((kind) => ARTIFACT_KINDS[kind].isText);
  return kinds.flatMap((kind) => {
    const made = artifacts.filter((artifact) => artifact.kind === kind);
    if (made.length) return made.map(stored);
    return canMakeHlo && STAGES_ON_DEMAND.includes(kind) ? [onDemand(kind)] : [];
  });
}

/** Shows the text and the page that the place's `ir` and `page` name, until `signal` aborts. */
function irViewer(cluster, texts, places, signal) {
  const go = (keys, options) => places.go({ tab: "clusters", item: cluster.name, ...keys }, options);
  const strip = choices((text) => go({ ir: text.key }));
  const holder = h("div");
  const buttons = texts.map((text) => strip.button(text, text.title));
  const viewer = h(
    "section.ir",
    h("div.row", { role: "group", ariaLabel: "IR" }, h("h3", "IR"), buttons),
    holder,
  );

  async function open(text, whileShown) {
    const blob = await text.load();
    const turnTo = (page, options) => go({ ir: text.key, page }, options);
    const pager = pagedText(await blob.text(), turnTo);
    places.follow("clusters", (place) => pager.show(Number(place.page)), whileShown);
    return [
      text.note && h("p.muted", text.note),
      h("div.row.pager", pager.controls, text.download?.(blob)),
      pager.element,
    ];
  }

  const showText = whenChanged(signal, (text, whileShown) => {
    strip.press(text);
    fill(
      holder,
      awaited(() => open(text, whileShown)),
    );
    if (places.current.ir) requestAnimationFrame(() => viewer.scrollIntoView({ block: "nearest" }));
  });
  places.follow(
    "clusters",
    ({ ir }) => showText(texts.find((text) => text.key === ir) ?? texts[0]),
    signal,
  );
  return viewer;
}

/** A browser would freeze while laying out megabytes of text. */
function pagedText(text, turnTo) {
  const pages = Math.max(1, Math.ceil(text.length / TEXT_PAGE_CHARACTERS));
  const existing = (page) => Math.min(pages, Math.max(1, Math.floor(page) || 1));
  const element = h("pre", { tabIndex: 0 });
  let shown;
  const input = h("input", {
    type: "number",
    min: 1,
    max: pages,
    oninput: () => input.value && turnTo(existing(input.value), { browsing: true }),
    onblur: () => (input.value = shown),
  });
  function show(wanted) {
    const page = existing(wanted);
    input.value = page;
    if (page === shown) return;
    shown = page;
    element.textContent = text.slice((page - 1) * TEXT_PAGE_CHARACTERS, page * TEXT_PAGE_CHARACTERS);
    element.scrollTop = 0;
  }
  show(1);
  const controls = pages > 1 && [
    button("Previous", () => turnTo(existing(shown - 1))),
    h("label.row", "Page", input, `of ${number(pages)}`),
    button("Next", () => turnTo(existing(shown + 1))),
  ];
  return { element, controls, show };
}
