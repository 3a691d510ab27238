"""What was asked for: the input of the pipeline. A report holds its request, so that `repro` can repeat a trial.

Each option is declared here and nowhere else, as an `Option` on the field that it sets. The names of the fields are
stored in reports, so they never change, and a new field needs a default.
"""

import shlex
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from chaoskit.core.fault import DEFAULT_CHECK_FAULTS
from chaoskit.core.option import (
    MAX_SHARDS,
    MODEL_NAME,
    NAMES,
    SCRIPT,
    SECONDS,
    SHARD,
    SIZE,
    SWITCH,
    TEXT,
    TEXTS,
    Option,
    integer,
    one_of,
)

MAX_JOBS = 256
_MAX_INTEGER = 2**63 - 1
_ShardNumber = Annotated[int, Meta(ge=1, le=MAX_SHARDS)]


class Copied(Struct, frozen=True):
    """A path given with --copy. Small ones are held whole, so that the report is enough to reproduce."""

    source: str
    name: str
    archive: bytes | None = None


class Options(Struct, kw_only=True, frozen=True):
    """What `check` and `run` have in common."""

    faults: Annotated[
        list[str], Option("faults", NAMES, "LIST", "Only these faults, or `all` for the optional ones too.")
    ] = []
    jobs: Annotated[
        int, Option("jobs", integer(1, MAX_JOBS), "N", "Trials at once.  [default: one for each core]", short_flag="-j")
    ] = 1
    shard: Annotated[
        tuple[_ShardNumber, _ShardNumber],
        Option("shard", SHARD, "I/N", "Run the Ith of N parts.", command_line_only=True),
    ] = (1, 1)
    max_memory_bytes: Annotated[
        int | None,
        Option("max-memory", SIZE, "SIZE", "Kill a trial whose processes use more, such as 500M. It is inconclusive."),
    ] = None
    seed: Annotated[int, Option("seed", integer(0, _MAX_INTEGER), "N", "Seed for what is sampled.")] = 0
    model: Annotated[
        str | None,
        Option("model", MODEL_NAME, "", "What a power loss may leave.  [default: linux; in run, the target's]"),
    ] = None
    block_bytes: Annotated[
        Literal[512, 1024, 2048, 4096],
        Option("block", one_of(512, 1024, 2048, 4096), "", "The bytes that reach the disk as one.  [default: 4096]"),
    ] = 4096
    depth: Annotated[
        Literal[1, 2],
        Option("depth", one_of(1, 2), "1|2", "With 2, follow each fault with a second one, also in the recovery."),
    ] = 1
    states: Annotated[
        int | None, Option("states", integer(1, _MAX_INTEGER), "N", "Go on until this many crash states are checked.")
    ] = None
    timeout_s: Annotated[
        float | None, Option("timeout", SECONDS, "S", "Time that one trial may take: seconds, or 2m.")
    ] = None
    budget_s: Annotated[float | None, Option("budget", SECONDS, "S", "Time for the whole sweep: seconds, or 10m.")] = (
        None
    )
    interposer: Annotated[
        str,
        Option(
            "interposer", one_of("syscall", "preload", "fuse"), "", "How calls are intercepted.  [default: syscall]"
        ),
    ] = "syscall"
    # A request that comes from chaoskit.toml has the name of its table there, and that of the suite's profile.
    name: str = ""
    suite: str = ""


class CheckRequest(Options, tag="check", frozen=True, kw_only=True):
    command: Annotated[list[str], Meta(min_length=1)]
    origin: str  # This is the directory in which chaoskit was started.
    copies: Annotated[list[Copied], Option("copy", TEXTS, "PATH", "Copy this into the scratch directory.")] = []
    setup: Annotated[
        str | None, Option("setup", SCRIPT, "SH", "Run this once there, after the copies. Several run in turn.")
    ] = None
    watch: Annotated[
        list[str], Option("watch", TEXTS, "PATH", "Watch this directory too, in a private copy at that very path.")
    ] = []
    home: Annotated[bool, Option("home", SWITCH, "", "Lead $HOME and $XDG_* into the scratch directory.")] = False
    ignore: Annotated[
        list[str], Option("ignore", TEXTS, "GLOB", "Neither fault nor judge these files. Outside, let them be changed.")
    ] = []
    user: Annotated[str | None, Option("user", TEXT, "NAME", "Run the program and its helpers as this user.")] = None
    verify: Annotated[
        str | None, Option("verify", SCRIPT, "SH", "Exits 0 if the state in its working directory is acceptable.")
    ] = None
    observe: Annotated[
        str | None, Option("observe", TEXT, "SH", "Opens the store in its working directory and prints its content.")
    ] = None
    ack: Annotated[str | None, Option("ack", TEXT, "REGEX", "A line of stdout that matches is an acknowledgement.")] = (
        None
    )
    ready: Annotated[
        str | None, Option("ready", TEXT, "SH", "CMD is a server, and is up once this exits 0. It has {port}.")
    ] = None
    client: Annotated[
        str | None,
        Option("client", TEXT, "SH", "Drives the server on $CHAOSKIT_PORT, and prints the acknowledgements."),
    ] = None
    offline: Annotated[
        bool, Option("offline", SWITCH, "", "Do not start the server again for --verify or --observe.")
    ] = False
    promise: Annotated[
        Literal["durable", "atomic"],
        Option(
            "promise",
            one_of("durable", "atomic"),
            "",
            "With atomic, an acknowledged write may be lost.  [default: durable]",
        ),
    ] = "durable"
    per_file: Annotated[bool, Option("per-file", SWITCH, "", "Judge each file alone, when no checker is given.")] = (
        False
    )
    allow: Annotated[list[str], Option("allow", NAMES, "KIND", "Accept this kind of finding.")] = []
    faults: Annotated[
        list[str], Option("faults", NAMES, "LIST", f"Or `all`.  [default: {','.join(DEFAULT_CHECK_FAULTS)}]")
    ] = field(default_factory=lambda: list(DEFAULT_CHECK_FAULTS))
    real_kills: Annotated[
        bool, Option("real-kills", SWITCH, "", "Send a real SIGKILL at every point, not only to confirm a finding.")
    ] = False
    reads: Annotated[bool, Option("reads", SWITCH, "", "Make opens, reads and locks fault points too.")] = False
    again: Annotated[
        bool, Option("again", SWITCH, "", "After each recovery run CMD once more. It must end as a clean run does.")
    ] = False

    @property
    def label(self) -> str:
        """What a report calls the thing under test."""
        return self.name or shlex.join(self.command)

    @property
    def checker(self) -> str | None:
        return self.observe if self.verify is None else self.verify

    @property
    def texts(self) -> list[str]:
        """The command's words, and each shell script that is given."""
        scripts = (self.setup, self.verify, self.observe, self.ready, self.client)
        return [text for text in (*self.command, *scripts) if text]


class RunRequest(Options, tag="run", frozen=True, kw_only=True):
    target: Annotated[
        str, Option("target", TEXT, "T", "One of `chaoskit list targets`, by default the first, or your own file.")
    ]
    target_source: str | None = None  # This is the text of a user's own target file.
    cases: Annotated[
        list[str], Option("cases", TEXTS, "PATH", "Also run your own case scripts: a file, or a directory's test_*.py.")
    ] = []
    case_sources: list[str] = []  # These are the texts of those files.
    # A report of chaoskit 0.1.0 lacks this. Its ids name points in work that only adds keys, which `repro` then does.
    changes_keys: bool = False
    phases: Annotated[list[str], Option("phases", NAMES, "LIST", "Only these phases.")] = []
    scenarios: Annotated[
        list[str],
        Option("scenarios", NAMES, "LIST", "Only these. Also takes `explore`, `mutants`, and `cases` for yours."),
    ] = []
    mutant: Annotated[
        str | None, Option("mutant", TEXT, "NAME", "Attack a store with this mistake, to see the cases fail.")
    ] = None
    profile: Annotated[
        Literal["quick", "nightly"],
        Option(
            "profile",
            one_of("quick", "nightly"),
            "",
            "nightly tries more crash states, and runs the load gates at full size.",
            command_line_only=True,
        ),
    ] = "quick"
    tx: Annotated[
        list[str], Option("tx", TEXTS, "SPEC", "Run on this xdist worker, such as ssh=HOST.", command_line_only=True)
    ] = []

    @property
    def label(self) -> str:
        """What a report calls the thing under test."""
        name = self.name or self.target.rpartition("/")[2]
        return f"{name} --mutant {self.mutant}" if self.mutant else name


Request = CheckRequest | RunRequest
