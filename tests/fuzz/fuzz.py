"""python tests/fuzz/fuzz.py ROUNDS [SEED]: mutates good input for each parser. Only a clear refusal may come back."""

import random
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from chaoskit.core import evidence
from chaoskit.core.errors import Inconclusive, ToolError, UsageError
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Evidence, Finding, Report, Step, Trial
from chaoskit.core.rule import Phase, Rule
from chaoskit.interpose.records import RecordReader
from chaoskit.oracle import ledger_file
from chaoskit.project import stored
from chaoskit.report import junit, markdown, terminal

PIECES = [
    b"@",
    b"#",
    b":",
    b"%",
    b"*",
    b"\t",
    b" ",
    b"-",
    b"+",
    b"9" * 20,
    b"2147483647",
    b"\xff",
    b"0",
    b"null",
    b"[]",
]


def mutants(chance, rounds, *samples):
    for _ in range(rounds):
        data = bytearray(chance.choice(samples))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.choice([0, 1, 1, 4, 99])] = chance.choice(
                [*PIECES, b"", chance.randbytes(1), data[:at] * 3]
            )
        yield bytes(data)


def ids(chance, rounds, home):
    for data in mutants(
        chance, rounds, b"kill:after@write:a/*.log#3-5", b"delay=1.5s@fsync:**#2.5%", b"errno=EDQUOT@p"
    ):
        try:
            rule = Rule.parse(data.decode(errors="surrogateescape"), phases := [Phase("p", "write", "f")])
        except UsageError:
            continue
        assert str(Rule.parse(str(rule), phases)) == str(rule), data


def rules(chance, rounds, home):
    flags = ["-D_GNU_SOURCE", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["cc", *flags, Path(__file__).with_name("rules.c"), "-o", home / "rules"], check=True)
    samples = (
        b"delay 28 1000000 0\t512 1 9 **/a%2E?og",
        b"fill-disk 0 5000 7\t16 1 1 b\t1024 2 3 d/*",
        b"delay 2147483647 1000000 0\t512 1 99 **",
    )
    subprocess.run([home / "rules"], input=b"\n".join(mutants(chance, rounds, *samples)), check=True)


def traces(chance, rounds, home):
    record = struct.pack("<HHiIHH7Q", 9, 0, 0, 0, 1, 0, 5, 0, 0, 0, 0, 2, 2) + b"fxy"
    for data in mutants(chance, rounds, b"chaoskit-ops 1\n\0" + record * 3):
        with tempfile.TemporaryFile(buffering=0, dir=home) as file, suppress(ToolError, Inconclusive):
            file.write(data)
            assert all(len(op.data) == op.data_bytes for op in RecordReader(file.fileno(), {5: 1}).catch_up())


def reports(chance, rounds, home):
    finding = Finding(kind="lost-write", detail="d", timeline=[Step(1, "write", "f", "n")])
    trial = Trial(id="kill@p", fault="kill", phase="p", fired=True, verdict="violation", finding=finding)
    for data in mutants(
        chance, rounds, stored.encode(Report(verdict="violation", request=RunRequest(), trials=[trial])).encode()
    ):
        (home / "report").write_bytes(data)
        with suppress(UsageError):
            report = stored.load(home / "report")
            assert all(each.render(report).encode() for each in (terminal, junit, markdown))


def histories(chance, rounds, home):
    text = b'["chaoskit-history", 1]\n["synced", "k", "v"]\n["found", "k", "v"]\n'
    for data in mutants(chance, rounds, text, evidence.pack(text).gzip):
        with suppress(UsageError):
            ledger, found = ledger_file.decode(evidence.unpack(Evidence(data)) if data[:1] == b"\x1f" else data)
            ledger.compare(found)


PARSERS = [ids, rules, traces, reports, histories]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for parser in PARSERS:
            parser(random.Random((sys.argv[2:] and sys.argv[2]) or 0), int(sys.argv[1]), Path(directory))
            print(f"{parser.__name__}: {sys.argv[1]} inputs")
