/* The rule matcher, which decides what fault an operation gets. It stands between decode.h, which makes the
 * operation, and apply.h, which carries the decision out.
 *
 * Its state has no pointers, so that processes can share it. The program can then overwrite it, so no index
 * or string in it is trusted. A set of rules is a uint64_t with one bit for each rule index. */
#pragma once
#include "op.h"

#include <stdatomic.h>

#define MAX_RULES 64
#define ALL_RULES UINT64_MAX
#define MAX_STEPS 16
#define CHANCE_SCALE 1000000
#define CHANCE_STREAMS 1024

/* These numbers are private to the C. chaoskit names an action by its word, from the table in rules.c. */
enum action {
    ACTION_FAIL,
    ACTION_FILL_DISK,
    ACTION_CUT_WRITE,
    ACTION_PAUSE,
    ACTION_PAUSE_PROCESS,
    ACTION_KILL,
    ACTION_KILL_AFTER,
    ACTION_DELAY,
    ACTION_CUT_READ,
    ACTION_FAIL_CLOSE,
    ACTION_SIGNAL,
    ACTION_MAKE_READ_ONLY,
    ACTION_SPLIT_DISKS,
    ACTION_NOTIFY, /* The rule only fires. The FUSE daemon hears of that, and does the rest. */
};

/* A step counts the operations of one of `kinds` on a path that fits `pattern`, from 1. It matches those
 * from the `first` to the `last`. */
struct step {
    uint32_t kinds;
    uint64_t first, last;
    char pattern[PATH_MAX];
};

/* A rule passes its steps in order, and acts on what the last one matches. */
struct rule {
    uint32_t action; /* It holds an enum action. */
    int amount;      /* This is the errno of a failure, the milliseconds of a delay, or a signal. */
    uint32_t chance; /* A match is acted on this many times out of CHANCE_SCALE. */
    uint64_t seed;
    uint32_t step_count, current_step;
    uint64_t seen; /* The current step has counted this many operations. */
    uint64_t firings;
    uint32_t is_lasting; /* It has fired, and now strikes every operation that the fault concerns. */
    /* Random draws are counted for each path, so that other files do not change which calls on it fail. */
    uint32_t draws[CHANCE_STREAMS];
    struct step steps[MAX_STEPS];
};

struct rules {
    atomic_ullong armed;
    atomic_ullong reported; /* chaoskit has heard that these have fired. */
    struct rule by_index[MAX_RULES];
};

/* Several rules may fire on one operation, so a decision may hold several actions. */
struct decision {
    uint64_t fired; /* This is the set of rules that fired. */
    bool pause_thread, pause_process;
    int delay_ms;
    bool kill_before;
    int error;
    uint64_t kept_bytes; /* The write or read is cut to this length. With 0 it stays whole. */
    bool fails_close;    /* The close is made, but loses the unflushed writes, and says so. */
    int signal;          /* This is sent once the call is made. */
    bool kill_after;
};

static inline uint64_t rule_bit(unsigned rule_index) {
    assert(rule_index < MAX_RULES);
    return UINT64_C(1) << rule_index;
}

/* Removes the lowest rule index from a set that is not empty, and returns it. */
static inline unsigned take_rule_index(uint64_t *set) {
    assert(*set);
    unsigned rule_index = __builtin_ctzll(*set);
    *set &= *set - 1;
    return rule_index;
}

/* `text` is "ACTION AMOUNT CHANCE SEED", and then for each step a tab and "KINDS FIRST LAST PATTERN".
 * If it is malformed, the result is false and no rule is left armed at that index. */
bool rules_arm(struct rules *rules, unsigned rule_index, const char *text);
void rules_disarm(struct rules *rules, unsigned rule_index);

/* This counts the operation, so it must be called once for each. */
struct decision rules_decide(struct rules *rules, const struct op *op);

/* Does the same for those of the armed rules that are in the set, and adds to a decision. */
void rules_add_to_decision(struct rules *rules, uint64_t set, const struct op *op, struct decision *decision);

/* Says whether an operation of one of these kinds could matter to a rule. A NULL path stands for any. */
bool rules_concern(const struct rules *rules, uint32_t kinds, const char *path);

/* These say whether an armed rule has the action, and whether such a rule in the set is striking for good by
 * now. */
bool rules_have_action(const struct rules *rules, enum action action);
bool rules_have_lasting(const struct rules *rules, uint64_t set, enum action action);

/* Returns those of the fired rules that are still armed, and that chaoskit has yet to hear of. */
uint64_t rules_unreported(const struct rules *rules, uint64_t fired);

/* Returns false if an armed rule is in a state that this file would never leave it in. */
bool rules_are_sound(const struct rules *rules);
