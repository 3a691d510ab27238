"""Calls a target's methods for the scripts, so that every way in which a store can fail arrives as one exception."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from chaoskit import Inconclusive, Target, Violation

from .hosting import as_pairs


class Refused(Exception):
    """The store has not done what was asked: it has said so, has not answered, or has not come up."""


@contextmanager
def errors_as_refusals() -> Iterator[None]:
    """Wraps calls to a target, whose client may raise anything. The original error becomes the cause of Refused."""
    try:
        yield
    except Exception as error:
        raise Refused(str(error) or type(error).__name__) from error


@contextmanager
def refusals_as_failed_recovery() -> Iterator[None]:
    """Wraps what follows a restart. No fault is armed by then, so the store has no reason to refuse anything."""
    try:
        yield
    except Refused as refusal:
        raise Violation("recovery-failed", f"after the restart: {refusal}") from None


def close_quietly(connection: Target) -> None:
    """Closes a connection that may never have been opened, or may have lost its server."""
    with suppress(Exception):
        connection.close()


def contents(connection: Target) -> list[tuple[str, str]]:
    """Reads every key with its value. A key that the store holds twice is there twice."""
    with errors_as_refusals():
        pairs = as_pairs(connection.read_all())
    try:
        return msgspec.convert(pairs, list[tuple[str, str]])
    except msgspec.ValidationError:
        raise Inconclusive("the target's read_all must give keys and values as str.") from None
