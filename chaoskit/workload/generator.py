"""Makes up the work and the faults of one round of exploration. It is pure: one seed always gives the same round."""

import itertools
import random
import string
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from chaoskit.core.fault import Action, Fault
from chaoskit.core.op import Flag, Kind, Op
from chaoskit.core.story import MAX_KEYS_IN_A_PLAIN_BATCH, Act, Call, Calls, Ending, Restart

SMALL_VALUE_BYTES = 8
_PLAIN_VALUE_BYTES = 5000  # Every target takes values up to this size.
# A value's end is aimed at these. They are a sector, one page or two, and a block of the logs of LevelDB and RocksDB.
_BOUNDARIES = (512, 4096, 4096, 4096, 8192, 32768)
_HEADER_BYTES = 64  # A store puts up to about this much before a value, so sizes just below a boundary are tried too.
MAX_VALUE_BYTES = max(_BOUNDARIES) + 1
# A wide batch has as many keys as the first of these that the target takes. Stores often split one at 1,000 or 1,024.
WIDE_BATCH_KEYS = (1100, 100, 20)
_WIDE_BATCH_BYTES = 100_000  # This is more than a buffer of 64 KiB holds.

_WRITES = (Kind.WRITE,)
_SYNCS = (Kind.FSYNC, Kind.FDATASYNC, Kind.MSYNC)
_NAMES = (Kind.CREATE, Kind.MKDIR, Kind.RENAME, Kind.LINK, Kind.UNLINK, Kind.TRUNCATE)


class Abilities(Struct, frozen=True):
    """The kinds of work that a target can be given."""

    overwrites: bool = True
    deletes: bool = False
    batches: bool = False
    checkpoints: bool = False
    empty_values: bool = True
    large_values: bool = True
    clients: int = 1
    wide_batch_keys: int = 0

    @property
    def wide_batch_value_bytes(self) -> int:
        return _WIDE_BATCH_BYTES // self.wide_batch_keys if self.large_values else SMALL_VALUE_BYTES


def can_be_in_a_round(fault: Fault) -> bool:
    if fault.pauses or fault.own_looks or fault.changes_the_machine or fault.action is Action.DELAY:
        return False
    return bool(fault.action) or fault.cuts_power


def generate(seed: int, abilities: Abilities, faults: Sequence[Fault]) -> list[Act]:
    return list(_Round(random.Random(seed), abilities, faults).acts(seed))


def _anywhere(kinds: Sequence[Kind], nth: int) -> str:
    return f"{'|'.join(map(str, kinds))}:**#{nth}"


# These hold a call at its first sync, or its first write.
HOLDS_AT_ONCE = (_anywhere(_SYNCS, 1), _anywhere(_WRITES, 1))


def _small_put(key: str) -> Call:
    return Call("put", ((key, SMALL_VALUE_BYTES),))


class _Round:
    def __init__(self, chance: random.Random, abilities: Abilities, faults: Sequence[Fault]) -> None:
        self._chance = chance
        self._abilities = abilities
        self._armable = [fault for fault in faults if fault.action]
        self._crashes = [Ending.KILLED] if any(fault.kills for fault in faults) else []
        self._crashes += [Ending.POWER_CUT] if any(fault.cuts_power for fault in faults) else []
        self._keys = string.ascii_lowercase[: chance.randint(2, 4)]
        self._fresh_keys = (f"k{number}" for number in itertools.count(1))
        self._present: list[str] = []  # These keys would have a value if no write failed.
        # Each round favours other kinds of call, since some bugs take several of one kind in a row.
        offered = {"delete": abilities.deletes, "batch": abilities.batches, "checkpoint": abilities.checkpoints}
        self._weights = {kind: chance.choice((1, 2, 3)) for kind, is_offered in offered.items() if is_offered}
        self._weights["put"] = 3
        self._share_of_readers = chance.choice((0.1, 0.5, 0.6))  # This is of the calls that are made beside another.

    def acts(self, seed: int) -> Iterator[Act]:
        yield from self._opening(seed)
        lives = self._chance.randint(2, 3)
        for life in range(1, lives + 1):
            fault = self._fault() if self._chance.random() < 0.7 else None
            yield from self._life(self._chance.randint(4, 8) if life == 1 else self._chance.randint(1, 5), fault)
            yield self._restart(is_last=life == lives, is_killed=bool(fault and fault.kills))

    def _opening(self, seed: int) -> Iterator[Act]:
        """A round begins with a short life that chance would make too seldom. There are three sorts, taken in turn.

        In the first a write is killed at one of its syncs, so that a recovery reads what is not durable. In the second
        it is cut short, so that later writes come after a torn one. The third has the rare calls.
        """
        kill = next((fault for fault in self._armable if fault.action is Action.KILL), None)
        short_write = next((fault for fault in self._armable if fault.action is Action.CUT_WRITE), None)
        rules = (
            kill and f"{kill}@{_anywhere(_SYNCS, (1, 1, 2, 3)[seed // 3 % 4])}",
            short_write and f"{short_write}@{_anywhere(_WRITES, 1)}",
            None,
        )
        if rule := rules[seed % 3]:
            yield Calls((self._write("put"),))
            yield Calls((self._write("put"),), fault=rule)
            yield Restart(Ending.KILLED if kill else Ending.STOPPED)
        elif rare_calls := list(self._rare_calls(seed // 3)):
            yield Calls((_small_put("first"),))
            yield from rare_calls
            yield Restart(self._crashes[-1] if self._crashes else Ending.STOPPED)

    def _rare_calls(self, turn: int) -> Iterator[Calls]:
        """Gives calls that arrive while another is under way, and every second time a wide batch.

        A write arrives during another's sync, as in a group commit. Then a write and a checkpoint overtake each other.
        """
        able, checkpoint = self._abilities, Call("checkpoint")
        if able.clients > 1:
            yield Calls((_small_put("leader"), _small_put("follower")), _anywhere(_SYNCS, 1))
        if able.clients > 1 and able.checkpoints:
            yield Calls((_small_put("held"), checkpoint), _anywhere(_WRITES if turn % 2 else _SYNCS, 1))
            yield Calls((checkpoint, _small_put("late")), _anywhere(_SYNCS, turn % 4 + 1))
        if able.wide_batch_keys and turn % 2:
            keys = (f"w{number}" for number in range(1, able.wide_batch_keys + 1))
            yield Calls((Call("batch", tuple((key, able.wide_batch_value_bytes) for key in keys)),))

    def _life(self, length: int, fault: Fault | None) -> Iterator[Calls]:
        """After an error the work goes on for a little, since a store must keep what it acknowledges then too."""
        struck = length - 1 if fault and fault.kills else self._chance.randrange(max(0, length - 3), length)
        for number in range(length):
            calls = [self._first_call()]
            hold = ""
            if self._abilities.clients > 1 and self._chance.random() < 0.4:
                for _ in range(min(self._chance.choice((1, 2, 2)), self._abilities.clients - 1)):
                    calls.append(self._call_beside(calls))
                hold = self._hold(calls[0]) if self._chance.random() < 0.8 else ""
            is_long = calls[0].kind == "checkpoint"
            yield Calls(tuple(calls), hold, self._rule(fault, is_long=is_long) if fault and number == struck else "")
            # Writes that overlap may take effect in either order. Once a reader has seen which, that must stay.
            written = Counter(key for call in calls if call.kind != "read" for key, _ in call.keys)
            yield from (Calls((Call("read", ((key, None),)),)) for key, times in written.items() if times > 1)

    def _restart(self, *, is_last: bool, is_killed: bool) -> Restart:
        is_clean = not (is_last or is_killed) and self._chance.random() < 0.3
        ending = Ending.STOPPED if is_clean or not self._crashes else self._chance.choice(self._crashes)
        loss_seed = (
            self._chance.randrange(1, 1 << 30) if ending is Ending.POWER_CUT and self._chance.random() < 0.6 else 0
        )
        fault = self._fault() if not is_last and self._chance.random() < 0.15 else None
        return Restart(ending, loss_seed, fault=self._rule(fault, is_long=True) if fault else "")

    def _fault(self) -> Fault | None:
        """Half are kills, which alone leave a write that is neither acknowledged nor refused."""
        kills = [fault for fault in self._armable if fault.kills]
        choices = kills if kills and self._chance.random() < 0.5 else self._armable
        return self._chance.choice(choices) if choices else None

    def _rule(self, fault: Fault, *, is_long: bool) -> str:
        """A checkpoint or a start `is_long`: it makes many operations, and of more sorts than a write does."""
        sorts = [
            [kind for kind in kinds if fault.is_planned_at(Op(kind, length=2, flags=Flag.NEEDS_SPACE))]
            for kinds in ((_WRITES, _SYNCS, _NAMES) if is_long else (_WRITES, _SYNCS, _SYNCS))
        ]
        kinds = self._chance.choice([kinds for kinds in sorts if kinds])
        return f"{fault}@{_anywhere(kinds, self._nth(is_long=is_long))}"

    def _nth(self, *, is_long: bool) -> int:
        return self._chance.choice((1, 1, 2, 2, 3, 4, 5, 7) if is_long else (1, 1, 1, 1, 2))

    def _hold(self, call: Call) -> str:
        kinds = _SYNCS if self._chance.random() < 0.8 else _WRITES
        return _anywhere(kinds, self._nth(is_long=call.kind == "checkpoint"))

    def _first_call(self) -> Call:
        kind = self._chance.choices(list(self._weights), list(self._weights.values()))[0]
        return Call("checkpoint") if kind == "checkpoint" else self._write(kind)

    def _call_beside(self, others: Sequence[Call]) -> Call:
        """It mostly goes for a key that is just being written. A store need not take two checkpoints at once."""
        contested = [key for call in others for key, _ in call.keys]
        if contested and self._chance.random() < self._share_of_readers:
            return Call("read", ((self._chance.choice(contested), None),))
        has_checkpoint = any(call.kind == "checkpoint" for call in others)
        kinds = [kind for kind in self._weights if kind != "checkpoint" or not has_checkpoint]
        kind = self._chance.choices(kinds, [self._weights[kind] for kind in kinds])[0]
        if kind == "put" and contested and self._abilities.overwrites and self._chance.random() < 0.7:
            return Call("put", (self._putting(contested[-1]),))
        return Call("checkpoint") if kind == "checkpoint" else self._write(kind)

    def _write(self, kind: str) -> Call:
        if kind == "batch":
            changes: dict[str, int | None] = {}
            while len(changes) < 2 or (len(changes) < MAX_KEYS_IN_A_PLAIN_BATCH and self._chance.random() < 0.3):
                doomed = [key for key in self._present if key not in changes]
                change = self._deleting(doomed) if doomed and self._chance.random() < 0.3 else self._putting()
                changes.setdefault(*change)
            return Call("batch", tuple(changes.items()))
        if kind == "delete" and self._present:
            return Call("delete", (self._deleting(self._present),))
        return Call("put", (self._putting(),))

    def _deleting(self, keys: Sequence[str]) -> tuple[str, None]:
        key = self._chance.choice(keys)
        self._present.remove(key)
        return key, None

    def _putting(self, key: str = "") -> tuple[str, int]:
        key = key or (self._chance.choice(self._keys) if self._abilities.overwrites else next(self._fresh_keys))
        if key not in self._present:
            self._present.append(key)
        return key, self._size()

    def _size(self) -> int:
        draw = self._chance.random()
        if draw < 0.1 and self._abilities.empty_values:
            return 0
        if draw < 0.55:
            return self._chance.randint(SMALL_VALUE_BYTES, 100)
        limit = MAX_VALUE_BYTES if self._abilities.large_values else _PLAIN_VALUE_BYTES
        boundary = self._chance.choice([each for each in _BOUNDARIES if each < limit])
        return boundary + self._chance.choice((-1, 0, 1, -self._chance.randint(2, _HEADER_BYTES)))
