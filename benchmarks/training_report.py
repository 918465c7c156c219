"""Tables and a plot of what benchmarks/training.py measured."""

from statistics import geometric_mean

REFUSED = ("text", "recommender")

# What is compared, the figure, the two routes, and the target for their ratio.
TARGETS = (
    ("First call, warm service", "first", "warm", "jit", "at most 0.1"),
    ("First call, cold service", "first", "cold", "jit", "at most 1.3"),
    ("Later steps", "step", "warm", "jit", "at most 0.95"),
    ("Tracing and first call, warm service", "start", "warm", "jit", ""),
)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _timed(results):
    return {name: routes for name, routes in results.items() if name != "large"}


def _figures(results, title, figure, digits):
    routes = list(dict.fromkeys(route for each in results.values() for route in each))

    def cell(figures):
        return f"{1000 * figures[figure]:,.{digits}f}" if figure in figures else "refused"

    rows = [[route, *(cell(each[route]) for each in results.values())] for route in routes]
    return table([title, *results], rows)


def _ratios(results, figure, ours, peer):
    return [
        routes[ours][figure] / routes[peer][figure]
        for routes in results.values()
        if figure in routes.get(ours, ()) and figure in routes.get(peer, ())
    ]


def tables(results):
    timed = _timed(results)
    refused = {name: timed[name] for name in REFUSED if name in timed}
    large = {name: routes for name, routes in results.items() if name == "large"}
    compared = [
        *((*target, timed) for target in TARGETS),
        ("Later steps, refused workloads", "step", "warm", "plain", "under 1", refused),
        ("Later steps, refused workloads", "step", "warm", "auto-clustering", "under 1", refused),
        ("Later steps, every workload", "step", "warm", "plain", "", timed),
        ("Peak memory with 1 GiB of variables", "memory", "cold", "jit", "at most 1.1", large),
    ]
    devices = {each.get("device") for routes in results.values() for each in routes.values()}
    rows = [
        [title, f"{ours} / {peer}", f"{geometric_mean(ratios):.2f}", f"{max(ratios):.2f}", target]
        for title, figure, ours, peer, target, among in compared
        if (ratios := _ratios(among, figure, ours, peer))
    ]
    return "\n\n".join(
        [
            f"The steps ran on a {' and a '.join(sorted(filter(None, devices)))}.",
            table(["Measure", "Ratio", "Geometric mean", "Worst", "Target"], rows),
            _figures(timed, "First call beyond tracing, ms", "first", 0),
            _figures(timed, "Later steps, median ms", "step", 2),
            _figures(timed, "Tracing, ms", "trace", 0),
        ]
    )


def plot(results, path):
    from matplotlib.figure import Figure

    timed = _timed(results)
    figure = Figure(figsize=(11, 7), layout="constrained")
    titles = {"first": "First call beyond tracing", "step": "Later steps"}
    for axes, (name, title) in zip(figure.subplots(2), titles.items(), strict=True):
        routes = list(next(iter(timed.values())))
        colours = ["0.75", "0.5", "0.25", "#9ecae1", "#3182bd", "#fdae6b"]
        for index, (route, colour) in enumerate(zip(routes, colours, strict=False)):
            heights = [each[route].get(name, 0) / each["plain"][name] for each in timed.values()]
            places = [
                column + (index - len(routes) / 2 + 0.5) * 0.13 for column in range(len(timed))
            ]
            axes.bar(places, heights, 0.12, label=route, color=colour)
        axes.axhline(1, color="black", linewidth=0.6)
        axes.set_xticks(range(len(timed)), list(timed))
        axes.set(title=title, ylabel="time, as a multiple of plain tf.function")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path, dpi=90)
