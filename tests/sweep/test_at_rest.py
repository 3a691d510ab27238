"""`check --faults corrupt`: the right data or a loud refusal passes, and all else is a finding."""

import re

import pytest

# Each record of this log has a checksum. READER says what becomes of one that fails it.
LOG = """
    import os, sys, zlib
    if sys.argv[1] == 'add':
        with open('log', 'ab', buffering=0) as log:
            for text in (b'one', b'two', b'three'):
                log.write(b'%08x %s\\n' % (zlib.crc32(text), text))
                os.fsync(log.fileno())
                print('saved', text.decode(), flush=True)
        sys.exit()
    lines = open('log', 'rb').read().split(b'\\n')
    lines = lines[:-1] if not lines[-1] else lines
    for number, line in enumerate(lines, 1):
        if line[:9] == b'%08x ' % zlib.crc32(line[9:]):
            print(line[9:].decode())
        else:
            READER
"""


@pytest.fixture
def check_log(user):
    def check(reader, *options, faults="corrupt:flip"):
        user.write("log.py", LOG.replace("READER", reader))
        setup = ("--copy", "log.py", "--setup", ": > log", "--ack", r"saved (\w+)", "--states", "1")
        checker = () if "--verify" in options else ("--observe", "python -IS log.py read")
        return user("check", "--faults", faults, *setup, *checker, *options, "--", "python", "-IS", "log.py", "add")

    return check


def results_in(done):
    return {(trial["damaged"]["path"], trial["damaged"]["result"]) for trial in done.report["trials"]}


def test_a_loud_refusal_passes_and_is_counted_for_its_file(check_log):
    done = check_log("sys.exit('damaged')")
    assert done.status == 0 and results_in(done) == {("log", "detected")}
    assert re.search(r"coverage: ([1-9]) of \1 classes tried, 1 of 4 acknowledgements", done.out)
    assert re.search(rf"detected +harmless +served\n.*\nlog +{len(done.report['trials'])} +0 +0\n", done.out)


def test_served_damage_names_the_file_the_byte_and_the_write_and_is_replayed_by_its_id(user, check_log):
    done = check_log("print(line[9:].decode())")
    trial_id = "corrupt:flip@byte:log#24"
    assert done.status == 1 and done.findings[trial_id]["kind"] == "damage-served"
    assert "byte 24 of log is flipped; write:log#2 has written there" in done.findings[trial_id]["detail"]
    assert {("log", "served"), ("log", "harmless")} == results_in(done)
    again = user("repro", trial_id)
    assert again.status == 1 and b" twn\n" in (user.kept(again) / "log").read_bytes()


def test_a_last_record_that_is_taken_for_torn_has_a_cause_of_its_own(check_log):
    reader = "sys.exit(number < len(lines) or len(line) > 15)"
    assert {finding["cause"] for finding in check_log(reader).findings.values()} == {"taken-for-torn-tail"}
    assert check_log(reader, "--allow", "taken-for-torn-tail").status == 0
    assert check_log("break", "--allow", "taken-for-torn-tail").status == 1


def test_a_damaged_tail_that_takes_earlier_writes_with_it_is_no_torn_tail(user):
    add = "for n in 1 2 3; do echo v$n >> log && sync log && echo saved v$n; done"
    all_or_nothing = "grep -vqx 'v[123]' log || cat log"
    checker = ("--observe", all_or_nothing, "--ack", "saved", "--allow", "taken-for-torn-tail")
    done = user("check", "--faults", "corrupt:flip", "--setup", ": > log", *checker, "--", "sh", "-c", add)
    assert done.findings["corrupt:flip@byte:log#6"]["cause"] == "damage-undetected"


def test_records_that_are_silently_gone_with_the_end_of_the_file_are_lost_writes(check_log):
    done = check_log("sys.exit('damaged')", faults="corrupt:cut")
    assert {each: finding["kind"] for each, finding in done.findings.items()} == {
        "corrupt:cut@byte:log#0": "lost-write"
    }


@pytest.mark.parametrize(
    ("reader", "kind"), [("os.kill(os.getpid(), 11)", "crash"), ("os.read(os.pipe()[0], 1)", "hang")]
)
def test_a_crash_or_a_hang_is_no_refusal(check_log, reader, kind):
    done = check_log(reader, "--timeout", "1", faults="corrupt:zero")
    assert [finding["kind"] for finding in done.findings.values()] == [kind]


def test_a_crash_is_seen_behind_a_script_that_hides_it(user):
    reader = "sh -c 'grep -aq -e old -e new f || kill -FPE $$; cat f'"
    check = ("check", "--faults", "corrupt:zero", "--setup", "echo old > f")
    program = ("--", "sh", "-c", "echo new > f")
    observed = user(*check, "--observe", f"{reader} || exit 1", *program)
    assert [finding["kind"] for finding in observed.findings.values()] == ["crash"]
    verified = user(*check, "--verify", f'{reader} || [ "$CHAOSKIT_FAULT" ]', *program)
    assert verified.status == 0 and "dies of SIGFPE after corrupt:zero@byte:f#0" in verified.out
    always = user(*check, "--observe", "sh -c 'kill -FPE $$'; grep -a -e old -e new f", *program)
    assert always.status == 0


def test_verify_is_told_the_fault_and_decides(check_log):
    strict = "python -IS log.py read"
    refused = check_log("sys.exit('damaged')", "--verify", strict, faults="corrupt:zero")
    assert refused.status == 1 and "$CHAOSKIT_FAULT" in refused.out
    lenient = f'{strict} || [ "$CHAOSKIT_FAULT" = corrupt:zero ]'
    assert check_log("sys.exit('damaged')", "--verify", lenient, faults="corrupt:zero").status == 0


def test_without_a_checker_it_says_that_one_is_needed(user):
    program = ("--setup", "echo old > f", "--", "sh", "-c", "echo new > t && sync t && mv t f && sync .")
    named = user("check", "--faults", "corrupt", *program)
    assert named.status == 2 and "needs --observe or --verify" in named.err
    among_all = user("check", "--faults", "all", *program)
    assert among_all.status == 0 and "n/a  corrupt: it needs --observe or --verify" in among_all.out


def test_a_file_that_the_run_leaves_alone_is_damaged_if_recovery_reads_it(user):
    setup = "echo old | gzip > f; echo base > table; echo notes > unread"
    save = "echo new | gzip > t && mv t f"
    done = user(
        "check", "--faults=corrupt:zero", "--setup", setup, "--observe", "zcat f && cat table", "--", "sh", "-c", save
    )
    assert results_in(done) == {("f", "detected"), ("table", "served")}


def test_inject_damages_a_file_before_the_program_starts(user):
    done = user("inject", "--setup", "echo abc > f", "corrupt:flip@byte:f#1", "--", "cat", "f")
    assert done.status == 0 and done.out.startswith("acc\n")
    assert user("inject", "--setup", "echo abc > f", "corrupt:flip@byte:f#9", "--", "cat", "f").status == 3
