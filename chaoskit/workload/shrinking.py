"""Makes a failing round as small as it goes: the fewest operations and faults, and then the plainest. It is pure."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from chaoskit.core.story import Act, Call, Calls, Ending, Restart
from chaoskit.workload.generator import HOLDS_AT_ONCE, SMALL_VALUE_BYTES, Abilities

# This plays the acts. If they fail in the same way as the round, it gives those of them that were needed for that.
StillFails = Callable[[list[Act]], Sequence[Act] | None]
_AT_THE_END = "end"  # No operation is of this sort, so the power is cut only at the last point.


def shrink(acts: Sequence[Act], abilities: Abilities, still_fails: StillFails) -> list[Act]:
    """Ends when no one step makes the acts simpler. To end it sooner, raise from `still_fails`."""
    best = list(acts)
    tried = {tuple(best)}

    def attempt(candidate: list[Act]) -> bool:
        if tuple(candidate) in tried:
            return False
        tried.add(tuple(candidate))
        if (needed := still_fails(candidate)) is None:
            return False
        best[:] = needed
        return True

    before: list[Act] = []
    while best != before:
        before = list(best)
        _leave_out_stretches(best, attempt)
        for held in with_a_race_held(tuple(best)):
            if attempt(held):
                break
        _simplify_each(best, abilities, attempt)
        _move_faults(best, attempt)
    return best


def _leave_out_stretches(best: list[Act], attempt: Callable[[list[Act]], bool]) -> None:
    """A successful `attempt` changes `best`. The last act stays, since a round ends in a restart."""
    length = max(1, len(best) // 2)
    while length:
        start = 0
        while start < len(best) - 1:
            if not attempt([*best[:start], *best[min(start + length, len(best) - 1) :]]):
                start += length
        length //= 2


def with_a_race_held(acts: Sequence[Act]) -> Iterator[list[Act]]:
    """Calls that are only sent at once overlap by luck. Yields the acts with one such call held, from the last on."""
    for index, act in reversed(list(enumerate(acts))):
        if isinstance(act, Calls) and act.overlaps and not act.hold:
            for first, hold in itertools.product(range(len(act.calls)), HOLDS_AT_ONCE):
                held = replace(act, calls=(*act.calls[first:], *act.calls[:first]), hold=hold)
                yield [*acts[:index], held, *acts[index + 1 :]]


def _simplify_each(best: list[Act], abilities: Abilities, attempt: Callable[[list[Act]], bool]) -> None:
    index = 0
    while index < len(best):
        act = best[index]
        simpler = _simpler_restarts(act) if isinstance(act, Restart) else _simpler_calls(act, abilities)
        if not any(attempt([*best[:index], *acts, *best[index + 1 :]]) for acts in simpler):
            index += 1


def _move_faults(best: list[Act], attempt: Callable[[list[Act]], bool]) -> None:
    """A rule may be armed at one act and strike in the next. Once it is moved there, the first act can go."""
    for index, (act, following) in enumerate(itertools.pairwise(list(best))):
        if isinstance(act, Calls) and isinstance(following, Calls) and act.fault and not following.fault:
            at_once = f"{act.fault.rpartition('#')[0]}#1"
            if attempt([*best[:index], replace(act, fault=""), replace(following, fault=at_once), *best[index + 2 :]]):
                return


def _simpler_restarts(act: Restart) -> Iterator[Sequence[Act]]:
    if act.fault:
        yield [replace(act, fault="")]
    for milder in list(Ending)[: list(Ending).index(act.ending)]:
        yield [Restart(milder, fault=act.fault)]
    if act.loss_seed:
        # What a seed loses depends on all the acts before. The likeliest losses at the same point don't.
        yield [replace(act, loss_seed=0, cut_at=act.cut_at or _AT_THE_END)]


def _simpler_calls(act: Calls, abilities: Abilities) -> Iterator[Sequence[Act]]:
    calls = act.calls
    if act.fault:
        yield [replace(act, fault="")]
    if act.overlaps:
        for index in reversed(range(len(calls))):
            rest = calls[:index] + calls[index + 1 :]
            yield [Calls(rest, act.hold if len(rest) > 1 else "", act.fault)]
        yield [Calls(calls[:1], fault=act.fault), *(Calls((call,)) for call in calls[1:])]
    for index, call in enumerate(calls):
        for simpler in _simpler_call(call, abilities):
            yield [replace(act, calls=(*calls[:index], simpler, *calls[index + 1 :]))]


def _simpler_call(call: Call, abilities: Abilities) -> Iterator[Call]:
    if call.is_wide:
        # Its keys are all alike, so only their number matters.
        for halvings in range(1, len(call.keys).bit_length()):
            yield Call("batch", call.keys[: -(len(call.keys) >> halvings)])
    elif call.kind == "batch":
        for key, size in call.keys:
            if size is not None or abilities.deletes:
                yield Call("delete" if size is None else "put", ((key, size),))
        for index in range(len(call.keys) if len(call.keys) > 2 else 0):
            yield Call("batch", call.keys[:index] + call.keys[index + 1 :])
    plain = tuple((key, None if size is None else SMALL_VALUE_BYTES) for key, size in call.keys)
    if plain != call.keys:
        yield Call(call.kind, plain)
