"""Times two routes against each other on a job's own steps, each of which runs once.

The routes take turns in short blocks, in the order A B B A, so that a busy moment or a drift hits
both. Each round gives one ratio, and the race ends as soon as the ratios leave no doubt.
"""

import statistics
from typing import NamedTuple

_FEWEST_STEPS, _MOST_STEPS = 3, 32
_SHORTEST_BLOCK_SECONDS, _LONGEST_BLOCK_SECONDS = 0.005, 1.0
_MOST_ROUNDS = 11
_CLEAR_LEADS = {2: 1.8, 3: 1.25, 5: 1.04}
"""After this many rounds, a route that led by this factor in each has won."""
_TIE = 0.96
"""The holder keeps its place unless the challenger takes less than this share of its time."""


class Outcome(NamedTuple):
    winner: str
    holder_seconds: float
    ratio: float
    """The challenger's time over the holder's."""


class Race:
    def __init__(self, challenger: str, holder: str) -> None:
        self.challenger = challenger
        self.holder = holder
        self.outcome: Outcome | None = None
        self._cold = {challenger, holder}
        self._block: list[float] = []
        self._medians: dict[str, list[float]] = {challenger: [], holder: []}

    @property
    def turn(self) -> str:
        blocks = sum(map(len, self._medians.values()))
        return self.challenger if blocks % 4 in (0, 3) else self.holder

    def record(self, route: str, seconds: float) -> None:
        """A route's first step is not counted, since TensorFlow prepares the function in it."""
        if route in self._cold:
            self._cold.remove(route)
        elif (
            route == self.turn and self.outcome is None
        ):  # Another thread may have ended the block.
            self._block.append(seconds)
            if _is_whole(self._block):
                self._medians[route].append(statistics.median(self._block))
                self._block = []
                self._judge()

    def _judge(self) -> None:
        challenger, holder = self._medians.values()
        if len(challenger) != len(holder):
            return
        ratios = [ours / theirs for ours, theirs in zip(challenger, holder, strict=True)]
        lead = max(min(ratios), 1 / max(ratios))
        is_clear = any(len(ratios) >= n and lead >= least for n, least in _CLEAR_LEADS.items())
        if is_clear or len(ratios) == _MOST_ROUNDS:
            ratio = statistics.median(ratios)
            winner = self.challenger if ratio < _TIE else self.holder
            self.outcome = Outcome(winner, statistics.median(holder), ratio)


def _is_whole(block: list[float]) -> bool:
    seconds = sum(block)
    is_enough = len(block) >= _FEWEST_STEPS and seconds >= _SHORTEST_BLOCK_SECONDS
    return is_enough or len(block) == _MOST_STEPS or seconds >= _LONGEST_BLOCK_SECONDS
