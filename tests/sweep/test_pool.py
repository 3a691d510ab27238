"""The pool works in parallel, and hands in nothing that it has cut off itself."""

import threading

import pytest

from chaoskit.sweep.pool import Pool


class Replica:
    def __init__(self, stopped=None):
        self.stop = (stopped or threading.Event()).set


def test_each_item_is_worked_on_once_and_two_at_a_time():
    both_at_work, taken = threading.Barrier(2, timeout=60), {}

    def work(system, number):
        both_at_work.wait()
        return number * 10

    Pool([Replica(), Replica()]).work_off(range(6), work, taken.__setitem__)
    assert taken == {number: number * 10 for number in range(6)}


def test_an_error_stops_the_other_trials_and_their_results_are_dropped():
    stopped, taken = threading.Event(), []

    def work(system, name):
        if name == "breaks":
            raise ValueError(name)
        stopped.wait(60)
        return "killed"

    with pytest.raises(ValueError, match="breaks"):
        Pool([Replica(stopped)] * 2).work_off(["waits", "breaks", "unstarted"], work, lambda *both: taken.append(both))
    assert stopped.is_set() and not taken
