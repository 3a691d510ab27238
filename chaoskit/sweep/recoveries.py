"""Runs the checker for the judge stage, and spares it the states whose result is known already.

That is pruning: a state that agrees with an earlier one in all that the checker has read there must get the same
result. core/footprint.py says why. A watched checker is slower, so it is watched only while that pays.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import replace

from chaoskit.core.errors import Inconclusive, ToolError
from chaoskit.core.footprint import Footprint, Ranges, digest_in, outline
from chaoskit.core.run import Completed, Observation, State
from chaoskit.sweep.originals import Originals
from chaoskit.system.protocol import Recovery

# The checker is watched this many times on trust. Each state that is pruned then earns it some more.
_WATCHES_ON_TRUST = 50
_WATCHES_FOR_A_PRUNED_STATE = 2
_MAX_RANGES_FOR_AN_OUTLINE = 16
_MAX_KEPT_BYTES = 16 << 20
_BYTES_FOR_AN_ENTRY = 1000
_UNPRUNABLE = (
    "the checker gives different results for two states that agree in all that it reads of them. It is flaky, or it "
    "depends on something outside the directory."
)
Reading = tuple[Ranges, bool]  # These are the bytes that a recovery has read, and whether it read $CHAOSKIT_STDOUT.


class Recoveries:
    """All the replicas of a system share one of these."""

    def __init__(self, originals: Originals, *, output_counts: bool) -> None:
        """Unless the checker's `output_counts`, two results are the same if their exit statuses are."""
        self.can_watch = False
        self._originals = originals
        self._output_counts = output_counts
        self._lock = threading.Lock()  # It guards all that follows.
        self._watches_left = 0
        self._pruned_count = 0
        self._readings: dict[Hashable, dict[Reading, None]] = {}
        self._results: OrderedDict[Hashable, Observation] = OrderedDict()
        self._kept_bytes = 0

    def try_watching(self, system: Recovery, state: State, unwatched: Completed) -> Footprint | None:
        """Gives what the checker reads of the state, unless it can't be watched, or then behaves differently."""
        try:
            observation = system.recover(state, watch=True)
        except (ToolError, Inconclusive):
            return None
        if not observation.footprint or not self._is_same(observation.checker, unwatched):
            return None
        self.can_watch = True
        if observation.footprint.is_complete:
            self._watches_left = _WATCHES_ON_TRUST
        return observation.footprint

    def afresh(self, system: Recovery, state: State, *, watch: bool = False) -> Observation:
        observation = system.recover(state, watch=self.can_watch and (watch or self._originals.may_be_imported))
        if observation.footprint and (doubt := self._originals.doubt_about(observation.footprint)):
            return replace(observation, objection=Inconclusive(doubt))
        return observation

    def observe(self, system: Recovery, state: State, key: Hashable) -> Observation:
        """`key` is equal for two states only if their files are, and the part of their history that matters."""
        if known := self._recall(key):
            return known
        may_prune = self._readings or self._watches_left > 0
        outlook = (outline(state.tree), state.history.exit_status, state.fault) if may_prune else None
        twin = self._twin_of(state, outlook)
        if twin and not self._count_pruned():
            return twin
        observation = self.afresh(system, state, watch=not twin and self._watches_left > 0)
        if twin and not self._is_same(twin.checker, observation.checker):
            with self._lock:
                self._readings = {}
                self._watches_left = 0
            return replace(observation, objection=Inconclusive(_UNPRUNABLE))
        self._learn(state, key, outlook, observation)
        return observation

    def remember(self, key: Hashable, observation: Observation) -> None:
        with self._lock:
            if key in self._results:
                return
            self._results[key] = replace(observation, footprint=None)
            self._kept_bytes += _size_of(observation)
            while self._kept_bytes > _MAX_KEPT_BYTES and len(self._results) > 1:
                self._kept_bytes -= _size_of(self._results.popitem(last=False)[1])

    def _recall(self, key: Hashable) -> Observation | None:
        with self._lock:
            if key in self._results:
                self._results.move_to_end(key)
            return self._results.get(key)

    def _twin_of(self, state: State, outlook: Hashable) -> Observation | None:
        with self._lock:
            readings = list(reversed(self._readings.get(outlook, {})))
        return next(filter(None, (self._recall(_seen(state, outlook, reading)) for reading in readings)), None)

    def _count_pruned(self) -> bool:
        """Says whether this state is to be recovered all the same. The 1st, 2nd, 4th... are, to keep pruning honest."""
        with self._lock:
            self._pruned_count += 1
            self._watches_left += _WATCHES_FOR_A_PRUNED_STATE
            return self._pruned_count.bit_count() == 1

    def _learn(self, state: State, key: Hashable, outlook: Hashable, observation: Observation) -> None:
        footprint = observation.footprint
        if not observation.checker or observation.checker.status is None:
            return
        if self._output_counts:
            self.remember(key, observation)
        if not footprint or outlook is None:
            return
        reading = footprint.ranges, footprint.reads_output
        with self._lock:
            self._watches_left -= 1
            if not footprint.is_complete:
                return
            readings = self._readings.setdefault(outlook, {})
            readings[reading] = None
            if len(readings) > _MAX_RANGES_FOR_AN_OUTLINE:
                del readings[next(iter(readings))]
        self.remember(_seen(state, outlook, reading), observation)

    def _is_same(self, one: Completed | None, other: Completed | None) -> bool:
        assert one and other
        return one.status == other.status and (one.output == other.output or not self._output_counts)


def _seen(state: State, outlook: Hashable, reading: Reading) -> Hashable:
    """Gives all that a recovery sees of the state, if it reads just this."""
    ranges, reads_output = reading
    output = state.history.output
    # `stat` tells the size of $CHAOSKIT_STDOUT without a read.
    shown = hashlib.sha256(output).digest() if reads_output else len(output)
    return outlook, ranges, digest_in(state.tree, ranges), shown


def _size_of(observation: Observation) -> int:
    assert observation.checker
    return _BYTES_FOR_AN_ENTRY + len(observation.checker.output) + len(observation.checker.errors)
