"""How soon the web page is usable for a graph of 10,000 ops, over several shapes of graph.

Each run is in a fresh browser context, with nothing cached. "Drawn" is from asking for the
compilation's address until the graph has been painted. "Search" is from typing the name of a node
in the middle until it has been revealed and painted.
"""

import random
import statistics
import tempfile
import time

from benchmarks.rewrite_speed import GraphWriter, chain, chain_with_host_ops, wide
from tests.page import browser
from tests.service.running import running_server

OPS = 10_000
RUNS = 3
_PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def layers_in_scopes(writer, size):
    value = writer.x
    for index in range(size):
        writer.add("MatMul", value, writer.x)
        value = f"model/block_{index // 200}/layer_{index // 10 % 20}/n{index}"
        writer.graph.node[-1].name = value


def thousands_of_clusters(writer, size):
    value = writer.x
    while len(writer.graph.node) < size:
        value = writer.through_host(writer.add("Tanh", writer.add("MatMul", value, writer.x)))


def only_host_ops(writer, size):
    value = writer.x
    while len(writer.graph.node) < size:
        value = writer.through_host(value)


def random_edges(writer, size):
    choose = random.Random(0).choice
    values = [writer.x]
    while len(values) < size:
        values.append(writer.add("MatMul", choose(values), choose(values)))


SHAPES = (
    chain,
    wide,
    layers_in_scopes,
    random_edges,
    chain_with_host_ops,
    thousands_of_clusters,
    only_host_ops,
)


def measure(chromium, address, name):
    with chromium.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        started = time.perf_counter()
        page.goto(address)
        browser.canvas(page)
        page.evaluate(_PAINTED)
        drawn = time.perf_counter()
        browser.search(page, name).get_by_role("heading", name=name, exact=True).wait_for()
        page.evaluate(_PAINTED)
        return drawn - started, time.perf_counter() - drawn, len(browser.boxes(page))


def main():
    print("| Graph | Clusters | Host ops | Drawn | Search | Boxes after it |")
    print("|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as cache,
        running_server(cache, "--workers", "1") as server,
        browser.chromium() as chromium,
    ):
        for build in SHAPES:
            writer = GraphWriter()
            build(writer, OPS)
            made = server.compile(writer.graph.SerializeToString(), target="none", policy="all")
            address, name = f"{server.http}/#{made['id']}", writer.graph.node[OPS // 2].name
            runs = [measure(chromium, address, name) for _ in range(RUNS)]
            drawn, found, boxes = map(statistics.median, zip(*runs, strict=True))
            report = made["report"]
            print(
                f"| {build.__name__.replace('_', ' ')} | {len(report['clusters']):,} "
                f"| {len(report['host_ops']):,} | {drawn:.2f} s | {found:.2f} s | {boxes} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
