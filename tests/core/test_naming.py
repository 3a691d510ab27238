"""The id of a fault point holds from run to run, whatever the temporary files are called."""

import pytest

from chaoskit.core.naming import Naming
from chaoskit.core.op import Kind, Op
from chaoskit.core.rule import locate


def writes(*paths):
    return [Op(Kind.WRITE, path) for path in paths]


def ids(*runs):
    """Returns the ids of the first run's points, under the naming that all the runs give."""
    return [str(point) for _, point in Naming(runs).points(runs[0]).items()]


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["sedAb12cd", "sedZz9kkk", "sed0aaaaa"], "sed*"),
        (["temp-4101.rdb", "temp-4107.rdb", "temp-4112.rdb"], "temp-*.rdb"),
        (["f.2026-01-02T10:00:01", "f.2026-01-02T10:00:02"], "f.*"),
        (["x.ab12f0.tmp", "x.ab93e0.tmp"], "x.*.tmp"),
        (["tmpq1/data", "tmpz7/data"], "tmp*/data"),
    ],
)
def test_what_differs_between_runs_becomes_a_wildcard(names, pattern):
    assert ids(*(writes(name) for name in names)) == [f"write:{pattern}#1"]


def test_other_files_do_not_shift_an_id():
    assert ids(writes("log", "db", "log", "db"))[3] == ids(writes("db", "db"))[1] == "write:db#2"


def test_a_wholly_random_name_does_not_count_the_stable_ones():
    assert ids(writes("log", "qwertz"), writes("log", "asdfgh")) == ["write:log#1", "write:??????#1"]


def test_each_id_leads_back_to_its_operation():
    runs = [
        [*writes(f"t{n}a", "db", f"t{n}b"), Op(Kind.RENAME, "db", source=f"t{n}a"), Op(Kind.RENAME, "old", source="db")]
        for n in (1, 2)
    ]
    assert [locate([point], runs[1]) for _, point in Naming(runs).points(runs[0]).items()] == [0, 1, 2, 3, 4]
