"""What the service needs of whatever runs their tasks, on this machine or on many."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from graphkiln.tasks.task import Progress, Task
from graphkiln.workers.fair_queue import IsForeground, always_foreground


@dataclass(frozen=True)
class Offer:
    """A target, as some workers with one toolchain compile for it."""

    target: str
    fingerprint: str
    workers: int
    card: str = ""
    """The name of the GPU on which they autotune; empty if they compile ahead of time."""
    tensorflow: str = ""
    """The release with which they build entries; empty if they compile with jaxlib."""


class Engine(Protocol):
    @property
    def ready(self) -> bool:
        """Whether a task could start without waiting for a worker to load."""

    @property
    def capacity(self) -> int:
        """How many tasks can run at once."""

    @property
    def offers(self) -> Sequence[Offer]:
        """In a steady order. A target that jaxlib has with a card, it also has without one."""

    @property
    def bytes_written(self) -> int:
        """How much its tasks have added to the store."""

    def start(self, warm_up: Callable[[], None] | None = None) -> None:
        """Begins to load the workers, which otherwise load when first needed.

        From then on, a new worker without a GPU calls `warm_up` before it takes a task.
        """

    async def run(
        self,
        task: Task,
        progress: Progress | None = None,
        offer: Offer | None = None,
        is_foreground: IsForeground = always_foreground,
    ) -> bytes:
        """Runs the task or raises a KilnError. Cancelling the call stops the task.

        It goes to a worker that made `offer`, or without one, to any that has TensorFlow.
        Tenants share the workers equally, and each one's foreground tasks go first.
        """

    async def close(self) -> None: ...
