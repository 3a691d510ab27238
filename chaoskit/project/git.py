"""Asks git about the checkout in which the user stands. Outside one, or without git, every answer is None."""

import os
import subprocess
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

_MAX_NAMED = 20


@dataclass(frozen=True)
class Checkout:
    root: Path  # Outside a repository this is the working directory.
    commit: str | None = None

    @staticmethod
    def here() -> "Checkout":
        root, _, commit = (_git(Path.cwd(), "rev-parse", "--show-toplevel", "HEAD") or "").strip().rpartition("\n")
        return Checkout(Path(root), commit) if root else Checkout(Path.cwd())

    def name_of(self, path: str) -> str:
        """Gives a path in the checkout from its root, so that another clone has the same. Any other stays absolute."""
        absolute = Path(os.path.abspath(path))
        return str(absolute.relative_to(self.root) if absolute.is_relative_to(self.root) else absolute)

    def changes(self) -> str | None:
        return _git(self.root, "diff", "HEAD") if self.commit else None

    def has_commit(self, commit: str | None) -> bool:
        return (
            bool(commit) and _git(self.root, "cat-file", "-e", "--end-of-options", f"{commit}^{{commit}}") is not None
        )

    def uncommitted(self, names: Collection[str], apart_from: Collection[str] = ()) -> list[str]:
        """Gives the first of the files in which the tree differs from its commit. If git cannot tell, it differs.

        An untracked file counts only if it is among the `names`, because the reports of earlier runs are untracked too.
        So does one whose changes git has been told not to look for.
        """
        if not self.commit:
            return []
        status = _git(self.root, "status", "--porcelain", "-z", "-uno", "--no-renames", "--ignore-submodules=untracked")
        tags = self._tags("--cached", "--others", "--exclude-standard") if names else {}
        if status is None or tags is None:
            return ["what git cannot read"]
        found = [entry[3:] for entry in status.split("\0") if entry]
        found += [name for name in names if tags.get(name, "H") != "H"]
        # git lists a submodule, another repository or a symlink to a directory as one entry.
        below: defaultdict[str, list[str]] = defaultdict(list)
        for name in (Path(name) for name in names if name not in tags and not os.path.isabs(name)):
            for holder in (str(parent) for parent in name.parents if str(parent) in tags or f"{parent}/" in tags):
                below[holder].append(str(name.relative_to(holder)))
        for holder, inner_names in below.items():
            if tags.get(holder) != "H":
                found.append(holder)
            elif (self.root / holder / ".git").exists():
                found += (f"{holder}/{name}" for name in Checkout(self.root / holder, "HEAD").uncommitted(inner_names))
        return [name for name in dict.fromkeys(found) if name not in apart_from][:_MAX_NAMED]

    def tracked(self) -> Collection[str]:
        return (self._tags("--cached", "--recurse-submodules") or ()) if self.commit else ()

    def _tags(self, *which: str) -> dict[str, str] | None:
        """Gives the letter that git-ls-files(1) has for each file. That of an ordinary tracked file is H."""
        listing = _git(self.root, "ls-files", "-z", "-v", *which)
        return None if listing is None else {entry[2:]: entry[0] for entry in listing.split("\0") if entry}


def _git(directory: Path, *words: str) -> str | None:
    try:
        done = subprocess.run(["git", "--no-optional-locks", *words], capture_output=True, cwd=directory)
    except FileNotFoundError:
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None
