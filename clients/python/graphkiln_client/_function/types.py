"""The type of what `kiln.function` returns. It needs no TensorFlow."""

from collections import Counter
from typing import Any, Protocol

from graphkiln_client._explain.explanation import Explanation


class KilnFunction(Protocol):
    """A tf.function, with four more attributes."""

    @property
    def calls(self) -> Counter[str]:
        """How many calls ran in each way.

        `artifact` and `launch` ran compiled. `pending` ran plain while its executable was on the
        way. `uncompiled` ran plain by choice: to be timed, as the faster route, for want of
        anything to compile, or past `max_shapes`. `fallback` met a failure, and `disabled` met
        GRAPHKILN_DISABLE.
        `traced` became part of another function's graph, whose calls are not counted.
        """

    @property
    def cluster_runs(self) -> Counter[str]:
        """On the artifact runtime, cluster runs by way: `artifact`, `launch` or `uncompiled`."""

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        """The route and the report for these arguments or the latest call."""

    def precompile(self, *args: Any, machine: Any = None, **kwargs: Any) -> None:
        """Compiles for these arguments or TensorSpecs, and runs nothing. Any failure raises.

        `machine` is the path of what `python -m graphkiln_client --describe-machine` printed.
        """

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def __getattr__(self, name: str) -> Any:
        """The rest is TensorFlow's, which has no types."""
