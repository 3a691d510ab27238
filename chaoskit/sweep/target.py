"""Finds a target by its name or its file, and the bundled cases that attack it."""

import atexit
import importlib.util
import shutil
import sys
import tempfile
import traceback
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.request import RunRequest
from chaoskit.core.rule import Phase, phase_steps
from chaoskit.core.target import Target
from chaoskit.targets.catalogue import catalogue as catalogue

_MAX_SOURCE_BYTES = 1 << 20


def is_reference(request: RunRequest) -> bool:
    """It is small, and does the same in every run."""
    return request.target == "refstore"


def is_bundled(request: RunRequest) -> bool:
    return request.target in catalogue().TARGETS


def with_source(request: RunRequest) -> RunRequest:
    """A report or a remote worker then needs no file beside it."""
    path = Path(request.target)
    if is_bundled(request) or not (path.suffix or path.is_file() or "/" in request.target):
        return request
    try:
        if path.stat().st_size > _MAX_SOURCE_BYTES:
            raise UsageError(f"the target {path} is larger than {_MAX_SOURCE_BYTES >> 20} MiB.")
        return replace(
            request, target=str(path.resolve()), target_source=importlib.util.decode_source(path.read_bytes())
        )
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UsageError(f"cannot read the target {path}: {getattr(error, 'strerror', error)}.") from None


@cache
def _from_file(name: str, source: str) -> type[Target]:
    if not (path := Path(name)).is_file():
        atexit.register(shutil.rmtree, home := tempfile.mkdtemp(prefix="chaoskit-target-"))
        (path := Path(home, "target.py")).write_text(source, encoding="utf-8")
    module = sys.modules["chaoskit_target"] = type(sys)("chaoskit_target")
    module.__file__ = str(path)
    sys.path.append(str(path.parent))
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        raise UsageError(f"{name}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from None
    classes = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Target))
    own = {each for each in classes if each.__module__ == module.__name__}
    if len(leaves := [each for each in own if not own.intersection(each.__subclasses__())]) != 1:
        raise UsageError(f"{name} must define one subclass of chaoskit.Target, and defines {len(leaves)}.")
    _require_complete(leaves[0])
    return leaves[0]


def _require_complete(target: type[Target]) -> None:
    if missing := [method for method in ("connect", "write", "read_all") if not target.defines(method)]:
        raise UsageError(f"the target {target.__name__} must define {' and '.join(missing)}.")
    if not isinstance(target.phases, list | tuple) or not all(isinstance(phase, Phase) for phase in target.phases):
        raise UsageError(f"{target.__name__}.phases must be a list of chaoskit.Phase.")
    if len({phase.name for phase in target.phases}) < len(target.phases):
        raise UsageError(f"two phases of {target.__name__} have the same name.")
    for phase in target.phases:
        phase_steps(phase.name, target.phases)


def load_target(request: RunRequest) -> type[Target]:
    if request.target_source is not None:
        target = _from_file(request.target, request.target_source)
    elif is_bundled(request):
        target = catalogue().TARGETS[request.target]
    else:
        raise unknown_name("target", request.target, catalogue().TARGETS)
    if request.mutant is not None and request.mutant not in target.mutants:
        raise unknown_name("mutant", request.mutant, target.mutants)
    return target
