"""Makes a trial's writes, and enters each in the ledger against which store_under_test.py judges the recovery.

A promise is anything that the store has acknowledged: a write, which is known by its name, or a checkpoint.
"""

import itertools
import string
from collections import Counter
from collections.abc import Callable, Hashable, Mapping

from chaoskit import Case, Ledger, Target

from .connections import contents, errors_as_refusals

_VALUE_BYTES = 5000  # This is more than a block, so that a record or a blob can be torn.
_SPARE_KEYS = 6


def _value(label: str, number: int) -> str:
    padding = string.ascii_lowercase[number % len(string.ascii_lowercase)]
    return f"{label};".ljust(_VALUE_BYTES, padding)


class Writer:
    """Each write raises Refused if the store fails it."""

    client: Target  # The work goes through this connection.

    def __init__(self, case: Case, *, will_lose_power: bool = False) -> None:
        """Pass `will_lose_power` if the script is going to simulate a power loss.

        Each acknowledgement is then given its place among the file operations, so that a crash state is held only to
        those that came before it. That works only if a single thread writes.
        """
        self.case = case
        self.target = case.target
        self.ledger = Ledger()
        self.promises: list[Hashable] = []
        self._will_lose_power = will_lose_power
        self._key_numbers = itertools.count(1)
        self._value_numbers = itertools.count(1)
        self._change_numbers = itertools.count(1)
        self._spare_keys: list[str] = []  # These are in the first checkpoint, for the work to overwrite and delete.
        self._times_written = Counter[str]()

    def promised(self, promise: Hashable) -> None:
        """Tells the case of an acknowledgement, which the store must then keep through any later power loss."""
        self.promises.append(promise)
        if self._will_lose_power:
            self.case.promised(promise)

    def _acknowledged(self, name: str) -> None:
        self.ledger.acknowledge(name)
        self.promised(name)

    def _take_over_what_setup_has_written(self) -> None:
        for key, value in dict(contents(self.client) if self.target.defines("setup") else ()).items():
            self.ledger.attempt(key, value)
            self._acknowledged(key)

    def _write_spare_keys(self) -> None:
        """The work changes each of these once, and no other old key. So whatever a checkpoint loses stays lost."""
        self._spare_keys = [f"spare-{number}" for number in range(1, _SPARE_KEYS + 1)]
        entries = {key: f"{key};old" for key in self._spare_keys}
        for key, value in entries.items():
            self.ledger.attempt(key, value)
        self._times_written.update(self._spare_keys)
        with errors_as_refusals():
            if "batch" in self.case.changes:
                self.client.write_batch(entries)
            else:
                for key, value in entries.items():
                    self.client.write(key, value)
        for key in entries:
            self._acknowledged(key)

    def next_write(self) -> tuple[str, str]:
        """Makes a new key and a value that only it has, and enters them in the ledger as attempted."""
        number = next(self._key_numbers)
        key = f"key-{number}"
        value = _value(key, number)
        self.ledger.attempt(key, value)
        self._times_written[key] += 1
        return key, value

    def _new_value(self) -> str:
        number = next(self._value_numbers)
        return _value(f"v{number}", number)

    def _change(self, changes: Mapping[str, str | None], call: Callable[[], None]) -> None:
        name = f"change {next(self._change_numbers)}"
        self.ledger.attempt_changes(name, changes)
        self._times_written.update(key for key, value in changes.items() if value is not None)
        with errors_as_refusals():
            call()
        self._acknowledged(name)

    def _overwrite(self, key: str) -> None:
        value = self._new_value()
        self._change({key: value}, lambda: self.client.write(key, value))

    def _delete(self, key: str) -> None:
        self._change({key: None}, lambda: self.client.delete(key))

    def _write_batch(self, changes: Mapping[str, str | None]) -> None:
        self._change(changes, lambda: self.client.write_batch(changes))

    def _write_of_each_kind(self) -> None:
        """One key is overwritten in the checkpoint, and one while its first value is still in the log."""
        new_key = self.write()
        if "overwrite" in self.case.changes:
            self._overwrite(self._spare_keys.pop())
        if "delete" in self.case.changes:
            self._delete(self._spare_keys.pop())
        if "batch" in self.case.changes:
            overwritten = {new_key: self._new_value()} if "overwrite" in self.case.changes else {}
            self._write_batch({**overwritten, self._spare_keys.pop(): None, f"{new_key}-twin": f"{new_key};twin"})
        elif "overwrite" in self.case.changes:
            self._overwrite(new_key)

    def contents(self, connection: Target) -> list[tuple[str, str]]:
        """Reads every key with its value. A write that the store is known to have applied twice is there twice."""
        return contents(connection)

    def write(self, connection: Target | None = None) -> str:
        """Writes a new key, and gives it."""
        key, value = self.next_write()
        with errors_as_refusals():
            (connection or self.client).write(key, value)
        self._acknowledged(key)
        return key
