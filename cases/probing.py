"""Tries, without any fault, whether a target is fit for some kind of write, such as an overwrite or an empty value.

A target that defines neither `delete` nor `write_batch` may have been written for keys that are written only once, with
plain values. It may then append, or insert a second row, and that is no bug of the store's.
"""

from collections.abc import Sequence

from chaoskit import Case

from .connections import Refused, contents, errors_as_refusals
from .servers import unwatched_server

_KEY = "key-1"
_QUOTED_CHARACTERS = 100
_OTHER_VALUE = "the target does not give back just the value that was last written"


def why_it_cannot_take(case: Case, values: Sequence[str], key_count: int) -> str:
    """Several keys are written in one batch."""
    directory = case.new_store()
    must_be_right = case.target.defines("delete") or case.target.defines("write_batch")
    try:
        with unwatched_server(case, directory) as connection:
            with errors_as_refusals():
                for value in values:
                    if key_count == 1:
                        connection.write(_KEY, value)
                    else:
                        connection.write_batch({f"key-{number}": value for number in range(key_count)})
            if must_be_right:
                return ""
            if _values_in(contents(connection)) != [values[-1]]:
                return _OTHER_VALUE
        with unwatched_server(case, directory) as connection:
            recovered = _values_in(contents(connection))
    except Refused as refusal:
        return f"without any fault, the target fails on one: {_last_line(refusal)}"
    # A store that shows the new value, and an earlier one after a restart, has a bug that the trials are to report.
    return "" if len(recovered) == 1 and recovered[0] in values else _OTHER_VALUE


def _values_in(found: Sequence[tuple[str, str]]) -> list[str]:
    return [value for key, value in found if key == _KEY]


def _last_line(refusal: Refused) -> str:
    return str(refusal).strip().rpartition("\n")[2][:_QUOTED_CHARACTERS]
