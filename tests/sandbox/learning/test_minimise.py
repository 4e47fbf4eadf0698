import random

import pytest

from fumehood.learning.minimise import Minimiser


def minimised(entries, passes, max_runs=1000, failing=()):
    minimiser, tried = Minimiser(entries, failing), []

    def passes_without(dropped):
        tried.append(frozenset(minimiser.kept) - set(dropped))
        return passes(tried[-1])

    minimiser.run(passes_without, max_runs)
    assert len(tried) == len(set(tried))
    return minimiser, len(tried)


@pytest.mark.parametrize("seed", range(50))
def test_whatever_the_command_does_each_entry_left_is_needed(seed):
    def passes(entries):  # no order in it: an entry may help or harm
        return len(entries) == 8 or random.Random(f"{seed}{sorted(entries)}").random() < 0.4

    minimiser, _ = minimised(range(8), passes)
    kept = set(minimiser.kept)
    assert passes(kept)
    assert not any(passes(kept - {each}) for each in kept)
    assert minimiser.untried == []


@pytest.mark.parametrize(
    ("count", "needed", "runs"),
    [(0, [], 0), (6, range(6), 6), (30, [], 5), (30, [29], 9), (30, [0, 29], 11)],
)
def test_the_number_of_runs(count, needed, runs):
    minimiser, taken = minimised(range(count), lambda entries: entries >= set(needed))
    assert (minimiser.kept, taken) == (list(needed), runs)


def test_an_entry_that_only_mends_another_goes_with_it():
    def passes(entries):
        return "read" not in entries or "write" in entries

    assert minimised(["write", "read"], passes)[0].kept == []


def test_a_set_that_has_failed_is_not_run_again():
    assert minimised(["a"], lambda entries: bool(entries), failing=[[]])[1] == 0


def test_at_the_bound_it_says_what_is_untried():
    minimiser, runs = minimised("abcd", lambda entries: len(entries) == 4, max_runs=3)
    assert (runs, minimiser.kept, minimiser.untried) == (3, list("abcd"), ["d"])
