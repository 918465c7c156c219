// Places the boxes on view. Dagre lays out each open box by itself, from the innermost outward.
"use strict";

const FRAME_PADDING = 16;
const FRAME_HEADING = 26;
// Dagre's time grows with the ranks that edges cross, so past this many the longest go straight.
const MOST_ROUTED_SPAN = 600;

/** Returns each box's centre and size, and gives most links their `points`. */
function layOut(boxes, siblingLinks, unfolding, labelSize) {
  const places = new Map(boxes.map((box) => [box, labelSize(box)]));
  const linksByFrame = Map.groupBy(siblingLinks, (link) => link.from.parent);
  const frames = [unfolding.top, ...boxes.filter((box) => unfolding.isOpen(box))];
  places.set(unfolding.top, { x: 0, y: 0, width: 0 });
  for (const frame of frames.toReversed()) arrange(frame, linksByFrame.get(frame) ?? [], places);
  for (const frame of frames) {
    const { x, y, contents } = places.get(frame);
    const points = (linksByFrame.get(frame) ?? []).flatMap((link) => link.points ?? []);
    for (const point of [...frame.children.map((child) => places.get(child)), ...points]) {
      point.x += x - contents.width / 2;
      point.y += y - contents.height / 2 + (FRAME_HEADING - FRAME_PADDING / 2) / 2;
    }
  }
  return places;
}

/** Places a frame's children relative to each other, and grows it to hold them. */
function arrange(frame, links, places) {
  const children = frame.children.map((child) => places.get(child));
  const contents = links.length ? arrangeInRanks(frame, links, places) : arrangeInRows(children);
  const place = places.get(frame);
  place.contents = contents;
  place.width = Math.max(place.width, contents.width + 2 * FRAME_PADDING);
  place.height = contents.height + FRAME_HEADING + 1.5 * FRAME_PADDING;
}

function arrangeInRanks(frame, links, places) {
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 18, edgesep: 10, ranksep: 26 });
  for (const child of frame.children) graph.setNode(child.id, places.get(child));
  const span = ({ from, to }) =>
    Math.abs(frame.children.indexOf(to) - frame.children.indexOf(from));
  let spans = 0;
  const routed = links
    .toSorted((a, b) => span(a) - span(b))
    .filter((link) => (spans += span(link)) <= MOST_ROUTED_SPAN);
  for (const link of routed) graph.setEdge(link.from.id, link.to.id, {});
  dagre.layout(graph);
  for (const link of routed) link.points = graph.edge(link.from.id, link.to.id).points;
  return graph.graph();
}

/** Boxes with no edge between them would make one long rank. */
function arrangeInRows(places) {
  const gap = 12;
  const columns = places.length <= 3 ? 3 : Math.ceil(Math.sqrt(places.length / 2));
  const contents = { width: 0, height: -gap };
  for (let start = 0; start < places.length; start += columns) {
    const row = places.slice(start, start + columns);
    const top = contents.height + gap;
    let right = -gap;
    for (const place of row) {
      Object.assign(place, { x: right + gap + place.width / 2, y: top + place.height / 2 });
      right += gap + place.width;
    }
    contents.width = Math.max(contents.width, right);
    contents.height = top + Math.max(...row.map((place) => place.height));
  }
  return contents;
}
