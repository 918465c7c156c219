"""What the jobs need of whatever runs their tasks, on this machine or on many."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from graphkiln.store.digests import key_of
from graphkiln.store.store import Store

Progress = Callable[[str], None]


class Task(Protocol):
    """Work for one worker. It is pickled, so it holds digests and options, not graphs."""

    @property
    def kind(self) -> str: ...

    @property
    def key(self) -> str:
        """Covers all that the result depends on: a fleet runs tasks of one kind and key once."""

    def find(self, store: Store) -> bytes | None:
        """What `run` would return, if that is already stored."""

    def run(self, store: Store, progress: Progress) -> bytes:
        """Stores what it makes, and returns the record that names it."""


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
        self, task: Task, progress: Progress | None = None, offer: Offer | None = None
    ) -> bytes:
        """Runs the task or raises a KilnError. Cancelling the call stops the task.

        It goes to a worker that made `offer`, or without one, to any that has TensorFlow.
        """

    async def close(self) -> None: ...


class EngineView:
    """Another engine, with a `run` that a subclass changes."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def ready(self) -> bool:
        return self._engine.ready

    @property
    def capacity(self) -> int:
        return self._engine.capacity

    @property
    def offers(self) -> Sequence[Offer]:
        return self._engine.offers

    @property
    def bytes_written(self) -> int:
        return self._engine.bytes_written

    def start(self, warm_up: Callable[[], None] | None = None) -> None:
        self._engine.start(warm_up)

    async def close(self) -> None:
        await self._engine.close()


def for_tenant(engine: Engine, name: str) -> Engine:
    """The same workers, with tasks that use the tenant's store and share no work with others."""
    return _TenantEngine(engine, name) if name else engine


class _TenantEngine(EngineView):
    def __init__(self, engine: Engine, tenant: str) -> None:
        super().__init__(engine)
        self._tenant = tenant

    async def run(
        self, task: Task, progress: Progress | None = None, offer: Offer | None = None
    ) -> bytes:
        return await self._engine.run(_TenantTask(task, self._tenant), progress, offer)


@dataclass(frozen=True)
class _TenantTask:
    task: Task
    tenant: str

    @property
    def kind(self) -> str:
        return self.task.kind

    @property
    def key(self) -> str:
        return key_of(tenant=self.tenant, task=self.task.key)

    def find(self, store: Store) -> bytes | None:
        return self.task.find(store.for_tenant(self.tenant))

    def run(self, store: Store, progress: Progress) -> bytes:
        return self.task.run(store.for_tenant(self.tenant), progress)
