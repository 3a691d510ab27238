"""Finds a target and the user's case scripts, before `run` plans anything, and again in each of pytest's workers."""

import atexit
import importlib.util
import shutil
import sys
import tempfile
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType

from msgspec.structs import replace

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.request import RunRequest
from chaoskit.core.rule import Phase, phase_steps
from chaoskit.targets.catalogue import catalogue
from chaoskit.targets.target import Target

_MAX_SOURCE_BYTES = 1 << 20
_MODULE_NAME = "chaoskit_target"


def with_source(request: RunRequest) -> RunRequest:
    """Puts the text of a user's files into the request, so that a report or a remote worker needs no other."""
    scripts = list(dict.fromkeys(path.resolve() for given in request.cases for path in _scripts_at(Path(given))))
    sources = [_source_of(path, "case script") for path in scripts]
    request = replace(request, cases=list(map(str, scripts)), case_sources=sources)
    path = Path(request.target)
    looks_like_a_file = path.suffix or path.is_file() or "/" in request.target
    if request.target in catalogue().TARGETS or not looks_like_a_file:
        return request
    return replace(request, target=str(path.resolve()), target_source=_source_of(path, "target"))


def _scripts_at(path: Path) -> list[Path]:
    scripts = sorted(path.rglob("test_*.py")) if path.is_dir() else [path]
    if not scripts or scripts[0].suffix != ".py":
        raise UsageError(f"--cases takes a .py file, or a directory with test_*.py files, and {path} is neither.")
    return scripts


def _source_of(path: Path, what: str) -> str:
    try:
        if path.stat().st_size > _MAX_SOURCE_BYTES:
            raise UsageError(f"the {what} {path} is larger than {_MAX_SOURCE_BYTES >> 20} MiB.")
        return importlib.util.decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UsageError(f"cannot read the {what} {path}: {getattr(error, 'strerror', error)}.") from None


def script_files(request: RunRequest) -> list[Path]:
    return [_file_holding(name, source) for name, source in zip(request.cases, request.case_sources, strict=False)]


def load_target(request: RunRequest) -> type[Target]:
    if request.target_source is not None:
        target = _from_file(request.target, request.target_source)
    elif request.target in catalogue().TARGETS:
        target = catalogue().TARGETS[request.target]
    else:
        raise unknown_name("target", request.target, catalogue().TARGETS)
    if request.mutant is not None and request.mutant not in target.mutants:
        raise unknown_name("mutant", request.mutant, target.mutants)
    return target


@cache
def _from_file(name: str, source: str) -> type[Target]:
    module = _execute(name, _file_holding(name, source))
    classes = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Target))
    defined_here = {each for each in classes if each.__module__ == module.__name__}
    # The file may define base classes too. The target is the class that has no subclass in the file.
    leaves = [each for each in defined_here if defined_here.isdisjoint(each.__subclasses__())]
    if len(leaves) != 1:
        raise UsageError(f"{name} must define one subclass of chaoskit.Target, and defines {len(leaves)}.")
    _require_complete(leaves[0])
    return leaves[0]


@cache
def _file_holding(name: str, source: str) -> Path:
    """Gives the file to load a target or a case script from.

    The user's own file is preferred, since it may have been fixed since the request was made. Where it is missing, as
    on another machine, the source from the request is written to a temporary file.
    """
    if Path(name).is_file():
        return Path(name)
    home = tempfile.mkdtemp(prefix="chaoskit-target-")
    atexit.register(shutil.rmtree, home)
    path = Path(home, f"{Path(name).stem}.py")
    path.write_text(source, encoding="utf-8")
    return path


def _execute(name: str, path: Path) -> ModuleType:
    module = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    sys.modules[_MODULE_NAME] = module
    sys.path.append(str(path.parent))
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{name}, line {lines[-1]}" if lines else name
        raise UsageError(f"{place}: {type(error).__name__}: {error}") from None
    return module


def _require_complete(target: type[Target]) -> None:
    if missing := [method for method in ("connect", "write", "read_all") if not target.defines(method)]:
        raise UsageError(f"the target {target.__name__} must define {' and '.join(missing)}.")
    if not isinstance(target.phases, list | tuple) or not all(isinstance(phase, Phase) for phase in target.phases):
        raise UsageError(f"{target.__name__}.phases must be a list of chaoskit.Phase.")
    if len({phase.name for phase in target.phases}) < len(target.phases):
        raise UsageError(f"two phases of {target.__name__} have the same name.")
    for phase in target.phases:
        # This raises if the phase comes after one that is unknown, or after itself.
        phase_steps(phase.name, target.phases)
