"""What the dashboards show. Each query adds up the whole fleet unless it says otherwise."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stat:
    title: str
    description: str
    unit: str
    query: str
    red_from: float | None = None
    red_below: float | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    description: str
    unit: str
    queries: dict[str, str]
    """By legend."""


@dataclass(frozen=True)
class Board:
    uid: str
    title: str
    stats: list[Stat]
    rows: dict[str, list[Chart]]


def rate(series: str, by: str = "") -> str:
    return _sum(f"rate(graphkiln_{series}[$__rate_interval])", by)


def in_range(series: str) -> str:
    return _sum(f"increase(graphkiln_{series}[$__range])", "")


def share(part: str, whole: str) -> str:
    """A gap, not NaN, while nothing happens."""
    return f"{part} / ({whole} > 0)"


def percentile(rank: int, histogram: str, by: str = "", where: str = "") -> str:
    """The comparison drops the NaN of a series with no events."""
    buckets = rate(f"{histogram}_bucket{where}", f"le, {by}" if by else "le")
    return f"histogram_quantile({rank / 100}, {buckets}) >= 0"


def percentiles(histogram: str, where: str = "") -> dict[str, str]:
    return {f"p{rank}": percentile(rank, histogram, where=where) for rank in (50, 95, 99)}


def _sum(vector: str, by: str) -> str:
    return f"sum by ({by}) ({vector})" if by else f"sum({vector})"


def _hit_share(cache: str) -> str:
    lookups = f'cache_lookups_total{{cache="{cache}"'
    return share(in_range(lookups + ', result="hit"}'), in_range(lookups + "}"))


def _step_seconds(route: str) -> str:
    return rate(f'job_step_seconds_total{{route="{route}"}}')


_FAULTS = 'requests_total{code=~"INTERNAL|UNAVAILABLE|DEADLINE_EXCEEDED"}'
_UP = 'up{job=~"graphkiln.*"}'
# Several processes report the one store that they share.
_STORE_BYTES = "max(graphkiln_store_bytes)"

HEALTH = Board(
    "graphkiln-health",
    "graphkiln: service health",
    [
        Stat("Requests", "API calls a second, on both protocols.", "reqps", rate("requests_total")),
        Stat(
            "Server faults",
            "The share of calls in the chosen range that were INTERNAL, UNAVAILABLE or too late.",
            "percentunit",
            share(in_range(_FAULTS), in_range("requests_total")),
            red_from=0.05,
        ),
        Stat(
            "Compile p99",
            "The latency of Compile calls, hits and misses together.",
            "s",
            percentile(99, "request_seconds", where='{method="Compile"}'),
        ),
        Stat("Queued", "Tasks that wait for a worker.", "short", "sum(graphkiln_queued_tasks)"),
        Stat(
            "Workers",
            "Worker processes that have loaded.",
            "short",
            "sum(graphkiln_workers)",
            red_below=1,
        ),
        Stat(
            "Down",
            "Processes that Prometheus knows of and cannot scrape.",
            "short",
            f"sum(1 - {_UP})",
            red_from=1,
        ),
    ],
    {
        "Requests": [
            Chart(
                "Calls by method",
                "Calls that have ended, cache hits included.",
                "reqps",
                {"{{method}} ({{protocol}})": rate("requests_total", "method, protocol") + " > 0"},
            ),
            Chart(
                "Errors by method",
                "NOT_FOUND is routine: clients ask by digest before they upload.",
                "reqps",
                {
                    "{{method}} {{code}}": rate('requests_total{code!="OK"}', "method, code")
                    + " > 0"
                },
            ),
            Chart(
                "Median latency by method",
                "For Compile it is the time of a hit, as long as most calls hit.",
                "s",
                {"{{method}}": percentile(50, "request_seconds", "method")},
            ),
            Chart(
                "p99 latency by method",
                "A call that misses includes its wait for a worker and the work.",
                "s",
                {"{{method}}": percentile(99, "request_seconds", "method")},
            ),
        ],
        "Queue": [
            Chart(
                "Tasks and workers",
                "Add workers when tasks stay queued while all are running.",
                "short",
                {
                    "queued": "sum(graphkiln_queued_tasks)",
                    "running": "sum(graphkiln_running_tasks)",
                    "workers": "sum(graphkiln_workers)",
                },
            ),
            Chart(
                "Wait for a worker",
                "Recorded when the wait ends.",
                "s",
                percentiles("queue_seconds"),
            ),
            Chart(
                "Retried and turned away",
                "Retries follow a lost worker. A graph that keeps killing workers is refused.",
                "ops",
                {
                    "retried": rate("task_retries_total"),
                    "queue full": rate("rejected_tasks_total"),
                    "graph refused": rate("refused_graphs_total"),
                },
            ),
            Chart(
                "Worker restarts",
                "Those for cancelled and recycled are routine.",
                "ops",
                {"{{cause}}": rate("worker_restarts_total", "cause")},
            ),
        ],
        "Resources": [
            Chart(
                "CPU",
                "Of each scraped process without its worker processes; 100% is one core.",
                "percentunit",
                {"{{job}} {{instance}}": rate("process_cpu_seconds_total", "job, instance")},
            ),
            Chart(
                "Memory",
                "Resident in each scraped process without its worker processes.",
                "bytes",
                {"{{job}} {{instance}}": "graphkiln_process_resident_memory_bytes"},
            ),
            Chart(
                "Processes up",
                "Scrapes that succeeded, for each kind of process.",
                "short",
                {"{{job}}": f"sum by (job) ({_UP})"},
            ),
            Chart(
                "GPU memory",
                "What all programs hold of each GPU. Empty without GPU workers.",
                "percentunit",
                {
                    "{{gpu}}": "max by (gpu) "
                    "(graphkiln_gpu_memory_used_bytes / graphkiln_gpu_memory_total_bytes)"
                },
            ),
        ],
    },
)

COMPILER = Board(
    "graphkiln-compiler",
    "graphkiln: compiler and cache",
    [
        Stat(
            "Request hits",
            "The share of requests in the chosen range that were answered whole from the cache.",
            "percentunit",
            _hit_share("request"),
        ),
        Stat(
            "Executable hits",
            "Among the requests that missed, the share of clusters that were already compiled.",
            "percentunit",
            _hit_share("executable"),
        ),
        Stat(
            "Time saved",
            "What the hits in the chosen range took to make at first.",
            "s",
            in_range("compile_seconds_saved_total"),
        ),
        Stat(
            "XLA compiles",
            "Executables really compiled in the chosen range.",
            "short",
            f"round({in_range('xla_compiles_total')})",
        ),
        Stat(
            "Ops compiled",
            "The share of ops that the rewrites in the chosen range put into clusters.",
            "percentunit",
            share(
                in_range("compiled_ops_total"),
                f"({in_range('compiled_ops_total')} + {in_range('host_ops_total')})",
            ),
        ),
        Stat("Store", "The cache's size.", "bytes", _STORE_BYTES),
    ],
    {
        "Jobs": [
            Chart(
                "Step time saved",
                "The share of plain TensorFlow's time, over the calls whose routes jobs measured.",
                "percentunit",
                {"saved": "1 - " + share(_step_seconds("chosen"), _step_seconds("plain"))},
            ),
            Chart(
                "Calls by way",
                "Pending calls wait for an executable. Uncompiled ones have nothing to gain.",
                "ops",
                {"{{way}}": rate("job_calls_total", "way") + " > 0"},
            ),
            Chart(
                "Fallbacks",
                "The share of calls that met a failure. Those of an outage arrive after it.",
                "percentunit",
                {
                    "fell back": share(
                        rate('job_calls_total{way="fallback"}'), rate("job_calls_total")
                    )
                },
            ),
            Chart(
                "Verdicts",
                "Each is a program that a job has timed, by the route that won.",
                "ops",
                {"{{route}}": rate("job_verdicts_total", "route")},
            ),
        ],
        "Cache": [
            Chart(
                "Lookups",
                "A shared lookup joined work that was in flight in its front end.",
                "ops",
                {"{{cache}} {{result}}": rate("cache_lookups_total", "cache, result") + " > 0"},
            ),
            Chart(
                "Hit rate",
                "It falls after an upgrade, which changes every key.",
                "percentunit",
                {
                    "{{cache}}": share(
                        rate('cache_lookups_total{result="hit"}', "cache"),
                        rate("cache_lookups_total", "cache"),
                    )
                },
            ),
            Chart(
                "Work saved and done",
                "In seconds a second, that is, in busy workers.",
                "short",
                {"saved": rate("compile_seconds_saved_total"), "done": rate("task_seconds_sum")},
            ),
            Chart("Store size", "A drop is an eviction.", "bytes", {"size": _STORE_BYTES}),
        ],
        "Time": [
            Chart(
                "Mean time by pass",
                "The passes that make clusters include their lowering.",
                "s",
                {
                    "{{pass}}": share(
                        rate("pass_seconds_sum", "pass"), rate("pass_seconds_count", "pass")
                    )
                },
            ),
            Chart(
                "Lowering",
                "The time that one rewrite spends lowering all its clusters to StableHLO.",
                "s",
                percentiles("stage_seconds", '{stage="lower"}'),
            ),
            Chart(
                "XLA compile",
                "One cluster for one target, with or without autotuning.",
                "s",
                percentiles("task_seconds", '{kind=~"compile|autotune"}'),
            ),
            Chart(
                "Busy workers by task",
                "Where the workers' time goes. A task counts when it ends.",
                "short",
                {"{{kind}}": rate("task_seconds_sum", "kind") + " > 0"},
            ),
        ],
        "Results": [
            Chart(
                "Ops compiled and left",
                "Counted once for each rewrite, however often it is served.",
                "ops",
                {"compiled": rate("compiled_ops_total"), "on the host": rate("host_ops_total")},
            ),
            Chart(
                "Host ops by reason",
                "docs/reference/reports.md says what helps with each.",
                "ops",
                {"{{reason}}": rate("host_ops_total", "reason") + " > 0"},
            ),
            Chart(
                "Compiles",
                "One that fails on a GPU is then made ahead of time.",
                "ops",
                {
                    "compiled": rate("xla_compiles_total"),
                    "failed": rate("compile_failures_total"),
                    "failed on a GPU": rate("autotune_failures_total"),
                    "miscompiles caught": rate('proofs_total{outcome=~"recompiled|refuted"}'),
                },
            ),
            Chart(
                "Damaged entries",
                "Each is made again. Any at all point to the disk or the store.",
                "ops",
                {"found": rate("corrupt_entries_total")},
            ),
        ],
    },
)

BOARDS = (HEALTH, COMPILER)
