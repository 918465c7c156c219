"""The race between two routes and the roster of shapes, on made-up figures."""

import random

import pytest

from graphkiln_client._routes.race import Race
from graphkiln_client._routes.roster import Roster


def run_race(ratio, seed, seconds=0.01):
    """On a machine that drifts, has busy spells, and stalls one step in twenty."""
    noise, race, steps, busy = random.Random(seed), Race("compiled", "plain"), 0, False
    while race.outcome is None:
        busy ^= noise.random() < 0.05
        slowed = (1 + steps / 200) * (1.6 if busy else 1) * (5 if noise.random() < 0.05 else 1)
        own = seconds * (ratio if race.turn == "compiled" else 1)
        race.record(race.turn, own * slowed * noise.lognormvariate(0, 0.05))
        steps += 1
    return race.outcome, steps


@pytest.mark.parametrize(("ratio", "winner"), [(0.85, "compiled"), (1.08, "plain")])
def test_the_faster_route_wins_under_noise(ratio, winner):
    outcomes = [run_race(ratio, seed)[0] for seed in range(300)]
    assert sum(each.winner != winner for each in outcomes) <= 3


@pytest.mark.parametrize(("ratio", "seconds", "most"), [(1, 0.01, 68), (1, 9, 24), (20, 0.01, 20)])
def test_a_race_ends_and_sooner_for_long_steps_or_a_clear_loser(ratio, seconds, most):
    assert max(run_race(ratio, seed, seconds)[1] for seed in range(50)) <= most


def test_a_slow_first_step_and_a_tie_leave_the_holder():
    race, first = Race("compiled", "plain"), {"plain": 60.0}
    while race.outcome is None:
        race.record(race.turn, first.pop(race.turn, 2.0))
    assert race.outcome == ("plain", 2.0, 1.0)


def test_the_most_used_shapes_get_the_places():
    roster = Roster(2)
    assert [roster.admits(each) for each in "abc"] == [True, True, False]
    for shape in "cd" * 20:
        roster.admits(shape)
    assert [roster.admits(each) for each in "abcd"] == [False, False, True, True]


def test_evenly_used_shapes_cause_few_compiles():
    roster, noise = Roster(16), random.Random(0)
    shapes = [noise.randrange(100) for _ in range(50_000)]
    assert len({each for each in shapes if roster.admits(each)}) <= 32


def test_a_final_answer_stays():
    roster = Roster(1)
    assert roster.admits("a", is_final=True)
    assert not any(roster.admits("b") for _ in range(100))
