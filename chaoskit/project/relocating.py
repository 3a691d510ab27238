"""Moves a report's request into the checkout where the user stands, so that `repro` runs the code that is here."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from chaoskit.core.request import CheckRequest, Copied, Request
from chaoskit.core.result import Report
from chaoskit.project import code_files
from chaoskit.project.code_files import digest_of
from chaoskit.project.git import Checkout
from chaoskit.system.resolver import Resolver


@dataclass(frozen=True)
class Relocation:
    """The report was made in the checkout at `old_root`, and the same files are now below `new_root`."""

    old_root: str
    new_root: str
    files: tuple[str, ...] = ()  # The program has depended on these, by their paths from the root.

    @staticmethod
    def of(earlier: Report, checkout: Checkout) -> "Relocation | None":
        """Gives None if nothing here looks like the report's code, while the directory that it was made in remains."""
        request, then = earlier.request, earlier.provenance
        if isinstance(request, CheckRequest):
            origin = request.origin
        else:
            origin = os.path.join(then.checkout, then.directory) if then.checkout else os.path.dirname(request.target)
        is_a_clone = checkout.has_commit(then.commit)
        if then.checkout and (is_a_clone or any((checkout.root / name).is_file() for name in _own_files(earlier))):
            return Relocation(then.checkout, str(checkout.root), tuple(then.files))
        is_here = is_a_clone or not Path(origin).is_dir() or (bool(then.checkout) and not _own_files(earlier))
        if isinstance(request, CheckRequest):
            is_here |= Resolver(Path.cwd(), ()).finds_script(request.command)
        else:
            is_here |= Path(os.path.relpath(request.target, origin or ".")).is_file()
        return Relocation(os.path.normpath(origin), str(Path.cwd())) if is_here and origin else None

    def request_for(self, request: Request) -> Request:
        if not isinstance(request, CheckRequest):
            cases = [self._if_it_is_here(path) for path in request.cases]
            return replace(request, target=self._if_it_is_here(request.target), cases=cases)
        origin = self._moved(request.origin)
        scripts = {name: getattr(request, name) for name in ("setup", "verify", "observe", "ready", "client")}
        return replace(
            request,
            origin=origin if Path(origin).is_dir() else str(Path.cwd()),
            command=list(map(self._moved, request.command)),
            copies=[self._copy_from_here(copied, request, origin) for copied in request.copies],
            watch=list(map(self._moved, request.watch)),
            ignore=list(map(self._moved, request.ignore)),
            **{name: self._moved(text) for name, text in scripts.items() if text},
        )

    def _moved(self, text: str) -> str:
        """A path is left alone if this checkout has no such file, as with a virtual environment in the old one."""
        if self.old_root == "/":
            return text

        def moved(found: re.Match[str]) -> str:
            path = self.new_root + found[1]
            # In a script the path may stand with or without quotes, so one that needs them can't be put there.
            if shlex.quote(path) != path and found[0] != text:
                return found[0]
            return path if os.path.exists(path) or not os.path.exists(found[0]) else found[0]

        return re.sub(rf"(?<![\w./-]){re.escape(self.old_root)}((?:/[\w.+-]*)*)(?![\w.+-])", moved, text)

    def _if_it_is_here(self, path: str) -> str:
        """A file that is not here is taken from the report, and never from the old checkout."""
        is_in_old_root = Path(path).is_relative_to(self.old_root)
        return str(Path(self.new_root, Path(path).relative_to(self.old_root))) if is_in_old_root else path

    def _copy_from_here(self, copied: Copied, request: CheckRequest, origin: str) -> Copied:
        """Code is taken from here. Data stays as the report holds it, since the failure may depend on it."""
        source = self._if_it_is_here(copied.source)
        is_run = source in shlex.split(Resolver(Path(origin), ()).shell(shlex.join(request.command)))
        is_read_from = any(Path(copied.source) in Path(self.old_root, name).parents for name in self.files)
        is_wanted = copied.archive is None or is_run or is_read_from or code_files.holds_code(source)
        return Copied(source, copied.name) if os.path.exists(source) and is_wanted else copied

    def left_behind(self, opened: list[str]) -> list[str]:
        """Gives the files of the old checkout that have run, although this one has its own, and they differ."""
        old = (path for path in opened if Path(path).is_relative_to(self.old_root))
        pairs = ((path, self._if_it_is_here(path)) for path in old if not Path(path).is_relative_to(self.new_root))
        return [
            path
            for path, ours in pairs
            if digest_of(Path(ours), Path(self.new_root)) not in (None, digest_of(Path(path), Path(self.old_root)))
        ]


def _own_files(report: Report) -> list[str]:
    """Gives the files of the checkout that the report depends on, and does not hold itself."""
    request, then = report.request, report.provenance
    held = [each.source for each in request.copies if each.archive] if isinstance(request, CheckRequest) else []
    names = (name for name in then.files if not os.path.isabs(name))
    return [name for name in names if not any(Path(then.checkout, name).is_relative_to(each) for each in held)]
