"""Hands the options that core/request.py declares to the command line, to chaoskit.toml and to `Check`.

All three read a value through `BoundOption.parse`, and so take and refuse the same ones.
"""

import dataclasses
from functools import cache
from typing import Any, get_args, get_origin

import msgspec

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.option import MODEL_NAME, Option, one_of
from chaoskit.core.request import Options
from chaoskit.crash.models import model_names

# This holds parsed values of options, by the name of the request's field.
Settings = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class BoundOption:
    """An option, together with the field of the request that it sets."""

    declared: Option
    field: str
    default: Any

    @property
    def keyword(self) -> str:
        """Its name as a parameter of `Check`."""
        return self.declared.name.replace("-", "_") + self.declared.syntax.keyword_suffix

    @property
    def is_list(self) -> bool:
        return get_origin(self.declared.syntax.written_as) is list

    def parse(self, value: object, *, check_range: bool = True) -> Any:
        """Gives the field's value, or raises UsageError.

        `check_range` also requires the option's usual range, which catches a typing slip on the command line or in
        chaoskit.toml. `Check` turns it off.
        """
        syntax = self.declared.syntax
        if self.is_list and isinstance(value, str):
            value = [value]
        try:
            written = msgspec.convert(value, syntax.written_as)
        except msgspec.ValidationError as error:
            raise UsageError(f"{error}.") from None
        if syntax.comma_separated and written:
            written = [name for text in written for name in text.replace(",", " ").split()]
            if not written:
                raise UsageError("the list is empty.")
        if syntax.choices and written not in syntax.choices:
            raise unknown_name(self.declared.name, str(written), map(str, syntax.choices))
        if check_range:
            syntax.require_in_range(written)
        return syntax.convert(written)


@cache
def options_of(request_type: type[Options]) -> dict[str, BoundOption]:
    """Gives the options by name: first those that only this kind of request has, and then the shared ones."""
    options = []
    for field in msgspec.structs.fields(request_type):
        for declared in get_args(field.type):
            if isinstance(declared, Option):
                options.append(BoundOption(_with_choices(declared), field.name, _default_of(field)))
    options.sort(key=lambda option: option.field in Options.__struct_fields__)
    return {option.declared.name: option for option in options}


def project_options_of(request_type: type[Options]) -> dict[str, BoundOption]:
    """Gives the options that chaoskit.toml and `Check` take, which leaves out those of the command line only."""
    return {name: option for name, option in options_of(request_type).items() if not option.declared.command_line_only}


def _with_choices(declared: Option) -> Option:
    return dataclasses.replace(declared, syntax=one_of(*model_names())) if declared.syntax is MODEL_NAME else declared


def _default_of(field: msgspec.structs.FieldInfo) -> Any:
    if field.default_factory is not msgspec.NODEFAULT:
        return field.default_factory()
    return None if field.default is msgspec.NODEFAULT else field.default
