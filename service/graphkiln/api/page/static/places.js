// Keeps the address, the browser's history and what a compilation's tabs show in step.
"use strict";

// Browsers refuse to change the address as often as a held key repeats.
const BROWSING_MILLISECONDS = 150;

class Places {
  /** `read` gives the place that the address names. `onRecord` gets each place that is reached. */
  constructor(id, { read, onRecord, signal }) {
    Object.assign(this, { id, onRecord, signal, moves: new EventTarget(), current: read() });
    const arrive = () => {
      clearTimeout(this.pending);
      this.current = read();
      onRecord(this.current);
      this.announce();
    };
    addEventListener("hashchange", arrive, { signal });
    signal.addEventListener("abort", () => clearTimeout(this.pending));
  }

  address(place) {
    return placeAddress({ ...place, id: this.id, name: currentPlace().name });
  }

  /** Calls `show` with each place in a tab, and at once if that tab is on view. */
  follow(tab, show, signal = this.signal) {
    const showIfOwn = () => this.current.tab === tab && show(this.current);
    this.moves.addEventListener("move", showIfOwn, { signal });
    if (!signal.aborted) showIfOwn();
  }

  go(place, options) {
    this.record(place, options);
    this.announce();
  }

  /** Notes a place that is on view already. A run of `browsing` steps is one step of history. */
  record(place, { browsing = false } = {}) {
    this.current = place;
    this.onRecord(place);
    const write = () => {
      const address = this.address(place);
      if (address === location.hash) return;
      const continues = browsing && history.state?.browsing;
      history[continues ? "replaceState" : "pushState"]({ browsing }, "", address);
    };
    clearTimeout(this.pending);
    if (browsing) this.pending = setTimeout(write, BROWSING_MILLISECONDS);
    else write();
  }

  announce() {
    this.moves.dispatchEvent(new Event("move"));
  }
}
