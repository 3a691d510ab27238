"""What was asked for. A report holds it, so that a trial can be made again."""

import shlex
import zlib
from typing import Annotated, Literal

from msgspec import Meta, Struct

_ShardNumber = Annotated[int, Meta(ge=1, le=1000)]


class Copied(Struct, frozen=True):
    """A path given with --copy. Small ones are held whole, so that the report is enough to reproduce."""

    source: str
    name: str
    archive: bytes | None = None


class Options(Struct, kw_only=True, frozen=True):
    faults: list[str] = []
    jobs: int = 1
    seed: int = 0
    timeout_s: float | None = None
    budget_s: float | None = None
    interposer: str = "syscall"
    model: Literal["linux", "posix"] | None = None  # by default linux for `check`, and both for `run`
    block_bytes: Literal[512, 1024, 2048, 4096] = 4096
    depth: Literal[1, 2] = 1
    states: int | None = None
    max_memory_bytes: int | None = None
    shard: tuple[_ShardNumber, _ShardNumber] = (1, 1)
    name: str = ""  # in chaoskit.toml
    suite: str = ""  # the profile there

    def has_in_shard(self, id: str) -> bool:
        """By the id alone, so that machines agree. The crash states of one recording stay together."""
        group = "power-loss" if id.startswith("power-loss@") else id
        return zlib.crc32(group.encode(errors="replace")) % self.shard[1] == self.shard[0] - 1


class CheckRequest(Options, tag="check", frozen=True, kw_only=True):
    command: Annotated[list[str], Meta(min_length=1)]
    origin: str  # where the user stood
    setup: str | None = None
    copies: list[Copied] = []
    verify: str | None = None
    observe: str | None = None
    ack: str | None = None
    promise: Literal["durable", "atomic"] = "durable"
    per_file: bool = False
    allow: list[str] = []
    reads: bool = False
    ready: str | None = None
    client: str | None = None
    offline: bool = False
    real_kills: bool = False

    @property
    def label(self) -> str:
        return self.name or shlex.join(self.command)

    @property
    def texts(self) -> list[str]:
        """The command's words, and each shell script that is given."""
        return [
            text for text in (*self.command, self.setup, self.verify, self.observe, self.ready, self.client) if text
        ]


class RunRequest(Options, tag="run", frozen=True, kw_only=True):
    target: str = "refstore"
    target_source: str | None = None  # of a user's file
    phases: list[str] = []
    scenarios: list[str] = []
    tx: list[str] = []
    mutant: str | None = None
    profile: Literal["quick", "nightly"] = "quick"

    @property
    def label(self) -> str:
        return (self.name or self.target.rpartition("/")[2]) + f" --mutant {self.mutant}" * bool(self.mutant)
