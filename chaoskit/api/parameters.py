"""Turns the arguments of `Check` into the pipeline's request. Its keywords are the options of `chaoskit check`."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from chaoskit.api.functions import Step, as_program
from chaoskit.core.default_model import DEFAULT_MODEL
from chaoskit.core.errors import UsageError
from chaoskit.core.request import CheckRequest
from chaoskit.interpose.forks import Function
from chaoskit.project.options import BoundOption, project_options_of
from chaoskit.project.requests import check_request

Program = Step | Sequence[str | os.PathLike[str]]
_OPTIONS = {option.keyword: option for option in project_options_of(CheckRequest).values()}
_MAY_BE_FUNCTIONS = ("setup", "observe", "verify", "client")
_NOT_A_LIST = "a command is a list of words, as in ['sh', '-c', '...']."


@dataclass(frozen=True)
class CheckDefinition:
    request: CheckRequest
    # Where the request would hold a shell command, it holds a key of this mapping instead, such as "verify()".
    functions: Mapping[str, Function]


def define(program: Program, arguments: Mapping[str, Any]) -> CheckDefinition:
    if not program or isinstance(program, str | os.PathLike):
        raise UsageError(_NOT_A_LIST)
    functions: dict[str, Function] = {}

    def name_for(role: str, step: Step) -> str:
        functions[f"{role}()"] = as_program(role, step)
        return f"{role}()"

    command = [name_for("program", program)] if callable(program) else [os.fspath(word) for word in program]
    settings = {}
    for keyword, value in arguments.items():
        if keyword not in _OPTIONS:
            raise TypeError(f"Check() got an unexpected keyword argument {keyword!r}")
        is_default = value is None or (keyword == "jobs" and value == 0)
        if not is_default:
            written = name_for(keyword, value) if callable(value) and keyword in _MAY_BE_FUNCTIONS else value
            settings[_OPTIONS[keyword].field] = _parse(_OPTIONS[keyword], written)
    request = check_request(command, settings)
    if callable(program) and request.client and request.checker and not request.offline:
        raise UsageError("a server that is a function can't be started again. Give a command, or offline=True.")
    return CheckDefinition(request, functions)


def _parse(option: BoundOption, value: object) -> Any:
    if option.is_list and not isinstance(value, str):
        value = value if isinstance(value, Iterable) else [value]
        value = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    try:
        return option.parse(value, check_range=False)
    except UsageError as error:
        raise UsageError(f"{option.keyword}: {error}") from None


def signature(constructor: Any) -> inspect.Signature:
    """Gives the constructor's signature with its `**options` spelled out, for `help` and `inspect`."""
    written = inspect.signature(constructor)
    parameters = {name: each for name, each in written.parameters.items() if each.kind is not each.VAR_KEYWORD}
    # The request's own defaults for these two are only placeholders, which are filled in when it is run.
    shown_defaults = {"jobs": None, "model": DEFAULT_MODEL}
    for keyword, option in _OPTIONS.items():
        default = tuple(option.default) if option.is_list else shown_defaults.get(keyword, option.default)
        parameters.setdefault(keyword, inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=default))
    return written.replace(parameters=list(parameters.values()))
