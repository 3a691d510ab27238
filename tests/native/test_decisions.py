"""From a rule to its effect: what rules.c decides, and the steps in which apply.c carries that out."""

import errno
import textwrap

import pytest

from chaoskit.core.fault import Action
from chaoskit.core.op import Kind

# This arms RULES, and prints the steps for a write of 8,000 bytes that needs new blocks. When it is told to make the
# call, it pretends that the call has succeeded. BEFORE_THE_CALL is a statement that a test may add.
STEP_PRINTER = r"""
    #include "common/apply.c"
    #include "common/pattern.c"
    #include "common/rules.c"

    void effect_begin(struct invocation *invocation) {}

    void discard_writes(const struct invocation *closing) { puts("discard"); }

    bool unflushed_take_error(uint64_t inode) { return false; }

    void effect_record(struct invocation *invocation, int64_t result) {
        printf("record %d\n", (int)result);
    }

    int main(void) {
        static const char *const TEXTS[] = {RULES};
        static const struct call WRITE = {.kind = OP_WRITE, .length = 3};
        static struct rules rules;
        static struct invocation call = {.call = &WRITE, .op.path = "f"};
        call.op.record = (struct record){.kind = KIND, .length = 8000, .flags = FLAG_NEEDS_SPACE};
        for (unsigned i = 0; i < sizeof TEXTS / sizeof *TEXTS; i++)
            if (!rules_arm(&rules, i, TEXTS[i]))
                puts("refused");
        BEFORE_THE_CALL;
        struct progress progress = {.decision = rules_decide(&rules, &call.op)};
        if (progress.decision.signal)
            printf("signal %d is due\n", progress.decision.signal);
        while (true) {
            switch (apply_decision(&call, &progress)) {
            case NEXT_PAUSE_THREAD: puts("pause thread"); break;
            case NEXT_PAUSE_PROCESS: puts("pause process"); break;
            case NEXT_DELAY: puts("delay"); break;
            case NEXT_CALL: puts("call"); progress.result = call.op.record.length; break;
            case NEXT_SHORT_CALL: puts("short call"); progress.result = progress.decision.kept_bytes; break;
            case NEXT_RETURN: puts("return"); return 0;
            case NEXT_KILL: puts("kill"); return 0;
            }
        }
    }
"""
UNHARMED = ["call", "record 8000", "return"]
STEPS_BY_ACTION = {
    Action.FAIL: [f"record {-errno.EIO}", "return"],
    Action.FILL_DISK: ["short call", "record 4096", "return"],
    Action.CUT_WRITE: ["short call", "record 4000", "return"],
    Action.PAUSE: ["pause thread", *UNHARMED],
    Action.PAUSE_PROCESS: ["pause process", *UNHARMED],
    Action.KILL: [f"record {-errno.ECANCELED}", "kill"],
    Action.KILL_AFTER: ["call", "record 8000", "kill"],
    Action.DELAY: ["delay", *UNHARMED],
    Action.CUT_READ: ["short call", "record 0", "return"],
    Action.FAIL_CLOSE: ["discard", "call", f"record {-errno.EIO}", "return"],
    Action.SIGNAL: [f"signal {errno.EIO} is due", *UNHARMED],
    Action.MAKE_READ_ONLY: [f"record {-errno.EROFS}", "return"],
    Action.SPLIT_DISKS: [f"record {-errno.EXDEV}", "return"],
    Action.NOTIFY: UNHARMED,
}
# These actions strike no write, so the call is made into one that they do.
OTHER_CALLS = {
    Action.CUT_READ: {"kind": Kind.READ},
    Action.FAIL_CLOSE: {"kind": Kind.CLOSE},
    Action.SPLIT_DISKS: {"kind": Kind.RENAME, "before_the_call": "call.op.record.flags = FLAG_FROM_OUTSIDE"},
}


@pytest.fixture
def steps_for(printed_by):
    def steps(*action_words, kind=Kind.WRITE, before_the_call=""):
        rules = ", ".join(f'"{word} {errno.EIO} 1000000 0\\t{1 << kind} 1 1 f"' for word in action_words)
        definitions = f"#define KIND {kind:d}\n#define RULES {rules}\n#define BEFORE_THE_CALL {before_the_call}\n"
        return printed_by(definitions + textwrap.dedent(STEP_PRINTER))

    return steps


@pytest.mark.parametrize("action", Action)
def test_each_action_has_its_own_steps(steps_for, action):
    assert steps_for(action, **OTHER_CALLS.get(action, {})) == STEPS_BY_ACTION[action]


def test_several_actions_on_one_call_come_in_a_fixed_order(steps_for):
    steps = steps_for(Action.KILL_AFTER, Action.CUT_WRITE, Action.DELAY, Action.PAUSE)
    assert steps == ["pause thread", "delay", "short call", "record 4000", "kill"]


def test_an_unknown_word_is_refused(steps_for):
    assert steps_for("explode") == ["refused", *UNHARMED]


def test_an_unknown_action_number_is_not_taken_for_another(steps_for):
    assert steps_for(Action.FAIL, before_the_call="rules.by_index[0].action = 99") == UNHARMED


@pytest.mark.parametrize(
    ("error", "steps"), [(512, ["return"]), (524, ["record -524", "return"])], ids=["ERESTARTSYS", "ENOTSUPP"]
)
def test_a_failure_is_recorded_unless_the_call_will_run_again(steps_for, error, steps):
    assert steps_for(Action.FAIL, before_the_call=f"rules.by_index[0].amount = {error}") == steps


def test_each_interposer_takes_those_steps(user, interposer):
    code = """if 1:
        import os
        fd = os.open("f", os.O_CREAT | os.O_WRONLY)
        for _ in range(3):
            print("wrote", os.writev(fd, [b"a" * 100, b"b" * 900]), flush=True)
    """
    rules = ["delay=1ms@write:f", "short-write@write:f#2+", "kill:after@write:f#3"]
    done = user("inject", "--interposer", interposer.name, *rules, "--", "python", "-ISc", code)
    assert [line for line in done.out.splitlines() if line.startswith("wrote")] == ["wrote 1000", "wrote 500"]
