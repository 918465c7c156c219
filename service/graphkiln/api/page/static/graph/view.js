// One graph on a canvas: folding, choosing a box, and moving about with the mouse or the keyboard.
"use strict";

const LEAST_FITTED_ZOOM = 0.6;
const READABLE_ZOOM = 0.8;
const NATURAL_ZOOM = 1.1;
const ZOOM_STEP = 1.3;
const VIEW_MARGIN = 20;
const GRAPH_KEYS =
  "Arrows choose a box, Enter folds or unfolds it, + and - zoom, 0 fits, and / searches.";

class GraphView {
  /**
   * `onChoose` gets each chosen box, or null, and the cause: `pick`, `arrow`, or what `show` was
   * given. `signal` ends the view's life.
   */
  constructor(nodes, { name, onChoose, signal }) {
    this.root = foldGraph(nodes);
    this.unfolding = new Unfolding(this.root);
    this.onChoose = onChoose;
    this.chosen = null;
    this.partial = h("p.partial", { hidden: true });
    this.canvas = h("div.canvas", {
      tabIndex: 0,
      role: "application",
      ariaLabel: `${name}. ${GRAPH_KEYS}`,
      onkeydown: (event) => this.pressKey(event),
    });
    const tools = h(
      "div.tools",
      { onclick: (event) => this.takeFocusAfter(event) },
      button("−", () => this.zoomBy(1 / ZOOM_STEP), { ariaLabel: "Zoom out" }),
      button("+", () => this.zoomBy(ZOOM_STEP), { ariaLabel: "Zoom in" }),
      button("Fit", () => this.fit()),
      button("Reset", () => this.reset(), { title: "Fold the graph as it was at first" }),
    );
    const search = searchBox(boxesIn(this.root), (box) => {
      this.canvas.focus();
      this.reveal(box);
    });
    this.element = h("div.graph", h("div.toolbar", search, tools), this.partial, this.canvas);
    /** Resolves once it is drawn, which has to wait until it is on the page and has a size. */
    this.ready = new Promise((resolve) => {
      const observer = new ResizeObserver(() => {
        if (!this.canvas.clientWidth) return;
        observer.disconnect();
        this.start(signal);
        resolve();
      });
      observer.observe(this.canvas);
    });
  }

  start(signal) {
    this.cy = cytoscape({
      container: this.canvas,
      style: graphStyle(),
      minZoom: 0.02,
      maxZoom: 3,
      autoungrabify: true,
      autounselectify: true,
      boxSelectionEnabled: false,
    });
    const boxAt = ({ target }) =>
      this.boxes.find((box) => target.isNode?.() && box.id === target.id());
    this.cy.on("tap", (event) => this.choose(boxAt(event) ?? null));
    // Cytoscape keeps a press from giving the focus.
    this.cy.on("tapend", () => this.canvas.focus({ preventScroll: true }));
    this.cy.on("dbltap", "node", (event) => this.toggle(boxAt(event)));
    DARK_SCHEME.addEventListener("change", () => this.cy.style(graphStyle()), { signal });
    signal.addEventListener("abort", () => this.cy.destroy());
    this.draw();
    this.bringIntoView(this.root);
  }

  draw() {
    const { unfolding } = this;
    this.boxes = unfolding.shown();
    this.links = linksAmong(this.boxes, unfolding);
    const drawnLinks = withoutClutter(linksBetweenSiblings(this.links));
    const sizeOf = (box) => labelSize(boxLabel(box, unfolding.isOpen(box)));
    this.places = layOut(this.boxes, drawnLinks, unfolding, sizeOf);
    this.cy.elements().remove();
    this.cy.add([
      ...this.boxes.map((box) => boxElement(box, unfolding.isOpen(box), this.places.get(box))),
      ...drawnLinks.map((link) => linkElement(link, this.places)),
    ]);
    this.partial.hidden = unfolding.top === this.root;
    fill(
      this.partial,
      `Only ${clipped(unfolding.top.title, LONGEST_NAME)} is drawn. `,
      linkButton("Go up", () => this.reveal(unfolding.top)),
    );
  }

  /** Marks a box and its own edges, which may reach into other boxes. */
  choose(box, cause = "pick") {
    this.chosen = box;
    this.cy.remove(".reaching");
    this.cy.$(".chosen").removeClass("chosen");
    if (box) this.cy.$id(box.id).addClass("chosen");
    for (const link of this.links.filter(({ from, to }) => from === box || to === box)) {
      if (this.cy.$id(link.id).empty())
        this.cy.add(linkElement(link, this.places)).addClass("reaching");
      this.cy.$id(link.id).addClass("chosen");
    }
    this.onChoose(box, cause);
  }

  toggle(box) {
    if (!box.children.length) return;
    if (this.unfolding.isOpen(box)) this.unfolding.close(box);
    else this.unfolding.open(box);
    this.redrawAround(box);
  }

  async reveal(box, cause) {
    await this.ready;
    this.unfolding.open(box.parent);
    this.redrawAround(box, cause);
  }

  /** Reveals a box for a link outside the view. */
  leadTo(box, event) {
    this.element.scrollIntoView({ block: "nearest" });
    this.takeFocusAfter(event);
    this.reveal(box);
  }

  /** The arrows are to work after a click, but whoever pressed a key keeps their place. */
  takeFocusAfter({ detail: clicks }) {
    if (clicks) this.canvas.focus();
  }

  /** Chooses a box, or none, and changes the picture as little as it can. */
  async show(box, cause) {
    await this.ready;
    if (box && !this.boxes.includes(box)) return this.reveal(box, cause);
    this.choose(box, cause);
    if (box) this.panTo(box);
  }

  redrawAround(box, cause) {
    this.draw();
    this.choose(box, cause);
    this.bringIntoView(box);
  }

  reset() {
    this.unfolding.reset();
    this.draw();
    this.choose(null);
    this.bringIntoView(this.root);
  }

  /** Shows everything if it can still be read, and otherwise the box, or its top if it is large. */
  bringIntoView(box) {
    this.fit();
    if (this.cy.zoom() >= LEAST_FITTED_ZOOM) return;
    const whole = this.places.get(this.unfolding.top);
    const target = this.places.get(box);
    const [width, height] = [this.cy.width() / READABLE_ZOOM, this.cy.height() / READABLE_ZOOM];
    const within = (value, centre, slack) =>
      Math.max(centre - slack, Math.min(centre + slack, value));
    const x = within(target.x, whole.x, Math.max(0, (whole.width - width) / 2));
    const top = target.y - Math.max(0, (target.height - height) / 2 + VIEW_MARGIN);
    const y = within(top, whole.y, Math.max(0, (whole.height - height) / 2));
    const pan = { x: (width / 2 - x) * READABLE_ZOOM, y: (height / 2 - y) * READABLE_ZOOM };
    this.cy.viewport({ zoom: READABLE_ZOOM, pan });
  }

  /** Keeps the zoom, and moves just enough to show a box, or the heading of one that is large. */
  panTo(box) {
    const { x1, x2, y1, y2 } = this.cy.resize().$id(box.id).renderedBoundingBox();
    const shift = (start, end, room) =>
      Math.max(VIEW_MARGIN - start, Math.min(0, room - VIEW_MARGIN - end));
    const width = this.cy.width();
    const x = x2 - x1 > width ? (width - x1 - x2) / 2 : shift(x1, x2, width);
    this.cy.panBy({ x, y: shift(y1, y2, this.cy.height()) });
  }

  fit() {
    this.cy.resize().fit(undefined, VIEW_MARGIN);
    if (this.cy.zoom() > NATURAL_ZOOM) this.cy.zoom(NATURAL_ZOOM).center();
  }

  zoomBy(factor) {
    const renderedPosition = { x: this.cy.width() / 2, y: this.cy.height() / 2 };
    this.cy.zoom({ level: this.cy.zoom() * factor, renderedPosition });
  }

  step(by) {
    const box = this.boxes.at(
      this.chosen ? (this.boxes.indexOf(this.chosen) + by) % this.boxes.length : 0,
    );
    if (box) this.show(box, "arrow");
  }

  pressKey(event) {
    const action = {
      ArrowDown: () => this.step(1),
      ArrowRight: () => this.step(1),
      ArrowUp: () => this.step(-1),
      ArrowLeft: () => this.step(-1),
      Enter: () => this.chosen && this.toggle(this.chosen),
      Escape: () => this.choose(null),
      "+": () => this.zoomBy(ZOOM_STEP),
      "-": () => this.zoomBy(1 / ZOOM_STEP),
      0: () => this.fit(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
