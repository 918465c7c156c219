"""Tables and a plot of what benchmarks/training.py measured."""

from statistics import geometric_mean

REFUSED = ("text", "recommender")

# What is compared, the figure, the two routes, and the target for their ratio.
TARGETS = (
    ("First call, warm service", "first", "xla: warm", "jit", "at most 0.2; aim 0.1"),
    ("First call, cold service", "first", "xla: cold", "jit", "at most 1.3"),
    ("Step on `launch`", "step", "xla: launch", "jit", "at most 1.05"),
    ("Step on `artifact`", "step", "xla: warm", "jit", "at most 1.15"),
)


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _timed(results):
    return {name: routes for name, routes in results.items() if name != "large"}


def _figures(results, title, figure, digits):
    routes = list(dict.fromkeys(route for each in results.values() for route in each))

    def cell(figures):
        return f"{1000 * figures[figure]:,.{digits}f}" if figure in figures else "refused"

    rows = [[route, *(cell(each[route]) for each in results.values())] for route in routes]
    return _table([title, *results], rows)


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
    default = "tensorflow: warm"
    compared = [
        *((*target, timed) for target in TARGETS),
        ("Step, refused workloads", "step", default, "plain", "under 1", refused),
        ("Step, refused workloads", "step", default, "auto-clustering", "under 1", refused),
        ("Step, every workload", "step", default, "plain", "none over 1.1", timed),
        ("Peak memory with 1 GiB of variables", "memory", "xla: cold", "jit", "at most 1.3", large),
        (
            "Peak memory with 1 GiB of variables",
            "memory",
            "xla: launch",
            "jit",
            "at most 1.3",
            large,
        ),
    ]
    rows = [
        [title, f"{ours} / {peer}", f"{geometric_mean(ratios):.2f}", f"{max(ratios):.2f}", target]
        for title, figure, ours, peer, target, among in compared
        if (ratios := _ratios(among, figure, ours, peer))
    ]
    return "\n\n".join(
        [
            _table(["Measure", "Ratio", "Geometric mean", "Worst", "Target"], rows),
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
        colours = ["0.75", "0.55", "0.35", "0.15"]
        colours += ["#9ecae1", "#3182bd", "#08306b", "#fdae6b", "#e6550d", "#7f2704"]
        for index, (route, colour) in enumerate(zip(routes, colours, strict=False)):
            heights = [each[route].get(name, 0) / each["plain"][name] for each in timed.values()]
            places = [
                column + (index - len(routes) / 2 + 0.5) * 0.085 for column in range(len(timed))
            ]
            axes.bar(places, heights, 0.08, label=route, color=colour)
        axes.axhline(1, color="black", linewidth=0.6)
        axes.set_xticks(range(len(timed)), list(timed))
        axes.set(title=title, ylabel="time, as a multiple of plain tf.function")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path, dpi=90)
