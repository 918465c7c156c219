"""The channels between the device and the host in one step, and who may go on next."""

import itertools
import random
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from graphkiln import dtypes
from graphkiln.errors import KilnError, quoted

Array = NDArray[Any]
_Blocker = Callable[[], str]
"""Says what an op still waits for, or nothing."""
Work = Generator[_Blocker, None, list[Array]]
_NAMED_WAITS = 6


class TransferError(KilnError):
    """The two sides do not fit together."""


@dataclass(frozen=True)
class Channel:
    """One end of the way of one tensor."""

    key: str
    dtype: int
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True, eq=False)
class Site:
    """A node that transfers, or that starts a compiled function."""

    name: str
    on_device: bool
    position: int = 0
    sends: Sequence[Channel] = ()
    receives: Sequence[Channel] = ()

    def __str__(self) -> str:
        return f"{quoted(self.name)} on the {'device' if self.on_device else 'host'}"


@dataclass
class HostCall:
    """One call of one cluster. No value passes from one call to another."""

    cluster: str
    sent: dict[str, deque[tuple[Site, Channel, Array]]] = field(
        default_factory=lambda: defaultdict(deque)
    )
    ends: dict[tuple[str, bool], Site] = field(default_factory=dict)
    awaited: set[str] = field(default_factory=set)


@dataclass
class _Wait:
    site: Site
    work: Work
    blocker: _Blocker = str


class Rendezvous:
    """`round_` chooses among the orders that a runtime may take."""

    def __init__(self, round_: int = 0) -> None:
        self.calls: list[HostCall] = []
        self.waits: dict[int, _Wait] = {}
        self.results: dict[int, list[Array]] = {}
        self.error: TransferError | None = None
        self.moved = 0
        """How many tensors have arrived."""
        self._round = round_
        self._random = random.Random(round_)
        self._tickets = itertools.count()
        self._running: HostCall | None = None
        self._transferring: Site | None = None

    def begin(self, site: Site, work: Work) -> int:
        """Returns the ticket under which `results` will hold its values."""
        ticket = next(self._tickets)
        self.waits[ticket] = _Wait(site, work)
        return ticket

    def advance(self) -> int | None:
        """Goes on until one op is done, and returns its ticket. None if all of them wait."""
        while ready := [ticket for ticket, wait in self.waits.items() if not wait.blocker()]:
            ticket = self._choose(ready)
            wait = self.waits[ticket]
            try:
                wait.blocker = next(wait.work)
            except StopIteration as done:
                self.results[ticket] = done.value
                del self.waits[ticket]
                return ticket
        return None

    def _choose(self, ready: list[int]) -> int:
        """The device ahead of the host and its last op first, then the reverse, then by lot."""
        sites = {ticket: self.waits[ticket].site for ticket in ready}
        ready.sort(key=lambda ticket: (sites[ticket].on_device, sites[ticket].position))
        return (ready[-1], ready[0], self._random.choice(ready))[self._round % 3]

    def launch(self, call: HostCall) -> Work:
        yield lambda: f"the cluster {quoted(self._running.cluster)} to end" if self._running else ""
        self._running = call
        return []

    def end_launch(self) -> None:
        self._running = None

    def device_transfer(self, site: Site, values: Sequence[Array]) -> Work:
        """The device does one thing at a time, so nothing passes an op that waits for the host."""
        if self._running is None:
            raise TransferError(f"{site} runs outside any compiled function.")
        yield lambda: f"its turn after {self._transferring}" if self._transferring else ""
        self._transferring = site
        received = yield from self.transfer(site, self._running, values)
        self._transferring = None
        return received

    def transfer(self, site: Site, call: HostCall, values: Sequence[Array]) -> Work:
        for channel in (*site.sends, *site.receives):
            other = call.ends.setdefault((channel.key, site.on_device), site)
            if other is not site:
                raise TransferError(f"{other} and {site} both use the key {quoted(channel.key)}.")
        for channel, value in zip(site.sends, values, strict=True):
            call.sent[channel.key].append((site, channel, value))
        keys = [channel.key for channel in site.receives]
        if not call.awaited.isdisjoint(keys):
            raise TransferError(f"{site} waits twice at once for the key {quoted(keys[0])}.")
        call.awaited.update(keys)
        yield lambda: next((f"the key {quoted(key)}" for key in keys if not call.sent[key]), "")
        call.awaited.difference_update(keys)
        self.moved += len(keys)
        return [_accept(site, each, *call.sent[each.key].popleft()) for each in site.receives]

    def deadlock(self) -> TransferError:
        waits = sorted(self.waits.values(), key=lambda w: (not w.site.on_device, w.site.position))
        lines = [f"{wait.site} waits for {wait.blocker()}" for wait in waits[:_NAMED_WAITS]]
        if unnamed := len(waits[_NAMED_WAITS:]):
            lines.append(f"{unnamed} more wait")
        return TransferError(f"Deadlock: {'; '.join([*lines, *self._unreceived()])}.")

    def check_all_received(self) -> None:
        if left := self._unreceived():
            raise TransferError(f"The step ended, and {'; '.join(left)}.")

    def _unreceived(self) -> list[str]:
        return [
            f"nobody received the key {quoted(key)} from {values[0][0]}"
            for call in self.calls
            for key, values in call.sent.items()
            if values
        ][:_NAMED_WAITS]


def _accept(site: Site, channel: Channel, sender: Site, sent: Channel, value: Array) -> Array:
    if sent.dtype != channel.dtype:
        expected, found = dtypes.name(channel.dtype), dtypes.name(sent.dtype)
    elif channel.shape not in (None, value.shape):
        expected, found = f"the shape {list(channel.shape or ())}", str(list(value.shape))
    else:
        return value
    raise TransferError(
        f"{site} expects {expected} under the key {quoted(channel.key)}, but {sender} sent {found}."
    )
