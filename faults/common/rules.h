/* The rule matcher: which operation gets which fault. Its state is flat, so processes can share it. */
#pragma once
#include "op.h"

#include <stdatomic.h>

#define MAX_RULES 64
#define CHANCE_SCALE 1000000
#define CHANCE_STREAMS 1024
#define MAX_STEPS 16

enum action { DO_ERRNO, DO_DISK_FULL, DO_SHORT_WRITE, DO_PAUSE, DO_FREEZE, DO_KILL, DO_KILL_AFTER, DO_DELAY };

/* Matches from the `first` to the `last` operation of one of `kinds` on a path that fits `pattern`. */
struct step {
    uint32_t kinds;
    uint64_t first, last;
    char pattern[PATH_MAX];
};

/* Passes its steps in order, and acts on what the last one matches. */
struct rule {
    int action, step_count, step;
    int amount;      /* the errno, or the milliseconds of a delay */
    uint32_t chance; /* that a match is acted on, of CHANCE_SCALE */
    uint64_t seed, seen, firings;
    uint32_t draws[CHANCE_STREAMS]; /* counted by path, so that other files don't shift a file's luck */
    bool filled_disk;
    struct step steps[MAX_STEPS];
};

struct rules {
    atomic_ullong armed, reported; /* one bit for each slot */
    struct rule slots[MAX_RULES];
};

struct decision {
    uint64_t fired; /* one bit for each slot */
    bool pause, freeze, kill, kill_after;
    int error, delay_ms;
    uint64_t cut_bytes; /* 0: the write stays whole */
};

/* `text` is "ACTION AMOUNT CHANCE SEED", then for each step a tab and "KINDS FIRST LAST PATTERN". */
bool rules_arm(struct rules *rules, unsigned slot, const char *text);
void rules_disarm(struct rules *rules, unsigned slot);
/* Counts the operation, so ask once for each. */
struct decision rules_decide(struct rules *rules, const struct op *op);
/* Whether an operation of one of these kinds, on this path or with NULL on any, could matter to a rule. */
bool rules_concern(const struct rules *rules, uint32_t kinds, const char *path);
/* The slots whose firing chaoskit has yet to hear of. */
uint64_t rules_news(const struct rules *rules, const struct decision *decision);
/* `*` and `?` stay within one name, `**` crosses directories, and %XX is that byte. */
bool pattern_matches(const char *pattern, const char *path);
