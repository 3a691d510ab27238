/* Parses the rules that chaoskit arms, and matches operations against them. It makes no system call. */
#include "rules.h"

#include "pattern.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

/* The words are the values of `Action` in chaoskit/core/fault.py. */
static const char *const ACTION_WORDS[] = {
    [ACTION_FAIL] = "fail",
    [ACTION_FILL_DISK] = "fill-disk",
    [ACTION_CUT_WRITE] = "cut-write",
    [ACTION_PAUSE] = "pause",
    [ACTION_PAUSE_PROCESS] = "pause-process",
    [ACTION_KILL] = "kill",
    [ACTION_KILL_AFTER] = "kill-after",
    [ACTION_DELAY] = "delay",
    [ACTION_CUT_READ] = "cut-read",
    [ACTION_FAIL_CLOSE] = "fail-close",
    [ACTION_SIGNAL] = "signal",
    [ACTION_MAKE_READ_ONLY] = "make-read-only",
    [ACTION_SPLIT_DISKS] = "split-disks",
    [ACTION_NOTIFY] = "notify",
};
#define ACTION_COUNT (sizeof ACTION_WORDS / sizeof *ACTION_WORDS)

static bool parse_action(const char *word, uint32_t *action) {
    for (uint32_t candidate = 0; candidate < ACTION_COUNT; candidate++) {
        if (strcmp(word, ACTION_WORDS[candidate]) == 0) {
            *action = candidate;
            return true;
        }
    }
    return false;
}

static bool parse_step(struct step *step, const char *text) {
    int used = 0;
    sscanf(text, "%" SCNu32 " %" SCNu64 " %" SCNu64 "%n", &step->kinds, &step->first, &step->last, &used);
    if (!used || text[used] != ' ')
        return false;
    const char *pattern = text + used + 1;
    size_t length = strcspn(pattern, "\t");
    if (length >= sizeof step->pattern)
        return false;
    memcpy(step->pattern, pattern, length);
    step->pattern[length] = '\0';
    return true;
}

static bool parse_rule(struct rule *rule, const char *text) {
    char word[16];
    memset(rule, 0, offsetof(struct rule, steps));
    if (sscanf(text, "%15s %d %" SCNu32 " %" SCNu64, word, &rule->amount, &rule->chance, &rule->seed) != 4)
        return false;
    if (!parse_action(word, &rule->action))
        return false;
    uint32_t step_count = 0;
    for (const char *tab = strchr(text, '\t'); tab; tab = strchr(tab + 1, '\t')) {
        if (step_count == MAX_STEPS || !parse_step(&rule->steps[step_count], tab + 1))
            return false;
        step_count++;
    }
    rule->step_count = step_count;
    return step_count > 0;
}

bool rules_arm(struct rules *rules, unsigned rule_index, const char *text) {
    if (rule_index >= MAX_RULES)
        return false;
    rules_disarm(rules, rule_index);
    rules->reported &= ~rule_bit(rule_index);
    if (!parse_rule(&rules->by_index[rule_index], text))
        return false;
    rules->armed |= rule_bit(rule_index);
    return true;
}

void rules_disarm(struct rules *rules, unsigned rule_index) {
    if (rule_index < MAX_RULES)
        rules->armed &= ~rule_bit(rule_index);
}

static bool step_counts(const struct step *step, const struct op *op) {
    if (!(step->kinds & KIND_BIT(op->record.kind)))
        return false;
    if (pattern_matches(step->pattern, op->path))
        return true;
    return op_has_two_names(op) && pattern_matches(step->pattern, op->source);
}

/* Moves the rule along its steps, and says whether its last step matches the operation. */
static bool advance(struct rule *rule, const struct op *op) {
    /* The index is read once, so that it cannot change between its check and its use. */
    uint32_t step_index = *(volatile uint32_t *)&rule->current_step;
    if (step_index >= MAX_STEPS)
        return false;
    const struct step *step = &rule->steps[step_index];
    if (rule->seen >= step->last || !step_counts(step, op))
        return false;
    rule->seen++;
    if (rule->seen < step->first)
        return false;
    if (step_index + 1 == rule->step_count)
        return true;
    rule->current_step = step_index + 1;
    rule->seen = 0;
    return false;
}

static uint64_t mix_bits(uint64_t value) {
    value = (value ^ (value >> 31)) * 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 29)) * 0xbf58476d1ce4e5b9;
    return value ^ (value >> 32);
}

/* Draws the path's next random number, which depends only on the seed, the path and its earlier draws. */
static bool wins_draw(struct rule *rule, const char *path) {
    if (rule->chance >= CHANCE_SCALE)
        return true;
    uint64_t stream = mix_bits(rule->seed + 1);
    for (; *path; path++)
        stream = mix_bits(stream + (unsigned char)*path);
    uint32_t earlier_draws = rule->draws[stream % CHANCE_STREAMS]++;
    return mix_bits(stream + earlier_draws) % CHANCE_SCALE < rule->chance;
}

/* On a full disk, an operation that needs space is cut to `room_bytes`, or fails if that would not leave it
 * short. Returns false for an operation that needs none. */
static bool run_out_of_space(const struct op *op, uint64_t room_bytes, struct decision *decision) {
    if (!(op->record.flags & FLAG_NEEDS_SPACE))
        return false;
    if (room_bytes > 0 && room_bytes < op->record.length)
        decision->kept_bytes = room_bytes;
    else
        decision->error = ENOSPC;
    return true;
}

/* The write that fills the disk gets the last free block, if that still leaves the write short. */
static bool fill_disk(struct rule *rule, const struct op *op, struct decision *decision) {
    uint64_t room_bytes = op->room_bytes;
    if (op->record.kind == OP_WRITE && room_bytes == 0)
        room_bytes = block_ceiling(op->record.offset + 1) - op->record.offset;
    rule->is_lasting = true;
    return run_out_of_space(op, room_bytes, decision);
}

static bool refuse_change(const struct op *op, struct decision *decision) {
    if (!kind_is_in(op->record.kind, KINDS_THAT_CHANGE) && !(op->record.flags & FLAG_WRITABLE))
        return false;
    decision->error = EROFS;
    return true;
}

static bool refuse_arrival(const struct op *op, struct decision *decision) {
    if (!(op->record.flags & FLAG_FROM_OUTSIDE))
        return false;
    decision->error = EXDEV;
    return true;
}

static bool cut_in_half(enum op_kind kind, const struct op *op, struct decision *decision) {
    uint64_t half = op->record.length / 2;
    if (op->record.flags & FLAG_DIRECT)
        half = block_floor(half); /* A direct transfer can end only at a block boundary. */
    if (op->record.kind != kind || half == 0)
        return false;
    decision->kept_bytes = half;
    return true;
}

/* Adds the rule's action to the decision, and says whether it has any effect on this operation. */
static bool add_action(struct rule *rule, const struct op *op, struct decision *decision) {
    /* There is no default, so that the compiler points here when an action is added. */
    switch ((enum action)rule->action) {
    case ACTION_FAIL:
        decision->error = rule->amount;
        return true;
    case ACTION_FILL_DISK:
        return fill_disk(rule, op, decision);
    case ACTION_CUT_WRITE:
        return cut_in_half(OP_WRITE, op, decision);
    case ACTION_CUT_READ:
        return cut_in_half(OP_READ, op, decision);
    case ACTION_FAIL_CLOSE:
        decision->fails_close = op->record.kind == OP_CLOSE;
        return decision->fails_close;
    case ACTION_SIGNAL:
        decision->signal = rule->amount;
        return true;
    case ACTION_MAKE_READ_ONLY:
        rule->is_lasting = true;
        return refuse_change(op, decision);
    case ACTION_SPLIT_DISKS:
        rule->is_lasting = true;
        return refuse_arrival(op, decision);
    case ACTION_NOTIFY:
        return true;
    case ACTION_PAUSE:
        decision->pause_thread = true;
        return true;
    case ACTION_PAUSE_PROCESS:
        decision->pause_process = true;
        return true;
    case ACTION_KILL:
        decision->kill_before = true;
        return true;
    case ACTION_KILL_AFTER:
        decision->kill_after = true;
        return true;
    case ACTION_DELAY:
        if (rule->amount > decision->delay_ms)
            decision->delay_ms = rule->amount;
        return true;
    }
    return false; /* The program has overwritten the rule. */
}

static bool fires(struct rule *rule, const struct op *op, struct decision *decision) {
    if (rule->is_lasting && rule->action == ACTION_FILL_DISK)
        return run_out_of_space(op, op->room_bytes, decision);
    if (rule->is_lasting)
        return add_action(rule, op, decision);
    return advance(rule, op) && wins_draw(rule, op->path) && add_action(rule, op, decision);
}

void rules_add_to_decision(struct rules *rules, uint64_t set, const struct op *op,
                           struct decision *decision) {
    assert(op->record.kind <= LAST_FILE_KIND);
    if (op->record.flags & FLAG_IGNORED)
        return;
    for (uint64_t left = rules->armed & set; left;) {
        unsigned rule_index = take_rule_index(&left);
        struct rule *rule = &rules->by_index[rule_index];
        if (fires(rule, op, decision)) {
            decision->fired |= rule_bit(rule_index);
            rule->firings++;
        }
    }
}

struct decision rules_decide(struct rules *rules, const struct op *op) {
    struct decision decision = {0};
    rules_add_to_decision(rules, ALL_RULES, op, &decision);
    return decision;
}

static bool rule_concerns(const struct rule *rule, uint32_t kinds, const char *path) {
    /* The first three refuse operations on every path, and a failed close must know of all writes. */
    if (rule->action == ACTION_FILL_DISK || rule->action == ACTION_MAKE_READ_ONLY ||
        rule->action == ACTION_SPLIT_DISKS || rule->action == ACTION_FAIL_CLOSE)
        return true;
    const struct step *end = rule->steps + smaller(rule->step_count, MAX_STEPS);
    for (const struct step *step = rule->steps; step < end; step++)
        if ((step->kinds & kinds) && (!path || pattern_matches(step->pattern, path)))
            return true;
    return false;
}

bool rules_concern(const struct rules *rules, uint32_t kinds, const char *path) {
    for (uint64_t left = rules->armed; left;)
        if (rule_concerns(&rules->by_index[take_rule_index(&left)], kinds, path))
            return true;
    return false;
}

bool rules_have_action(const struct rules *rules, enum action action) {
    for (uint64_t left = rules->armed; left;)
        if (rules->by_index[take_rule_index(&left)].action == action)
            return true;
    return false;
}

bool rules_have_lasting(const struct rules *rules, uint64_t set, enum action action) {
    for (uint64_t left = rules->armed & set; left;) {
        const struct rule *rule = &rules->by_index[take_rule_index(&left)];
        if (rule->action == action && rule->is_lasting)
            return true;
    }
    return false;
}

uint64_t rules_unreported(const struct rules *rules, uint64_t fired) {
    return fired & rules->armed & ~rules->reported;
}

static bool rule_is_sound(const struct rule *rule) {
    uint32_t step_count = *(const volatile uint32_t *)&rule->step_count;
    if (rule->action >= ACTION_COUNT || step_count > MAX_STEPS || rule->current_step >= step_count)
        return false;
    for (const struct step *step = rule->steps; step < rule->steps + step_count; step++)
        if (!memchr(step->pattern, '\0', sizeof step->pattern))
            return false;
    return true;
}

bool rules_are_sound(const struct rules *rules) {
    for (uint64_t left = rules->armed; left;)
        if (!rule_is_sound(&rules->by_index[take_rule_index(&left)]))
            return false;
    return true;
}
