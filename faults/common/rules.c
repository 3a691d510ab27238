#include "rules.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char next_literal(const char **pattern) {
    const char *at = *pattern;
    if (at[0] == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
        *pattern += 3;
        return (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
    }
    *pattern += 1;
    return *at;
}

/* Follows every way of matching at once: backtracking is exponential in the number of stars. */
bool pattern_matches(const char *pattern, const char *path) {
    size_t length = strnlen(path, PATH_MAX - 1);
    bool reached[PATH_MAX];
    memset(reached, 0, length + 1);
    reached[0] = true;
    while (*pattern) {
        size_t stars = strspn(pattern, "*");
        if (stars) {
            pattern += stars;
            for (size_t i = 0; i < length; i++)
                reached[i + 1] |= reached[i] && (stars > 1 || path[i] != '/');
            continue;
        }
        bool any = *pattern == '?', alive = false;
        char literal = next_literal(&pattern);
        for (size_t i = length; i > 0; i--)
            alive |= reached[i] = reached[i - 1] && (any ? path[i - 1] != '/' : path[i - 1] == literal);
        reached[0] = false;
        if (!alive)
            return false;
    }
    return reached[length];
}

static bool parse_step(struct step *step, const char *text) {
    int used = 0;
    sscanf(text, "%" SCNu32 " %" SCNu64 " %" SCNu64 "%n", &step->kinds, &step->first, &step->last, &used);
    if (!used || text[used] != ' ')
        return false;
    size_t length = strcspn(text + used + 1, "\t");
    if (length >= sizeof step->pattern)
        return false;
    memcpy(step->pattern, text + used + 1, length);
    step->pattern[length] = 0;
    return true;
}

/* Python names an action by its word, so the two sides share no numbers. Returns -1 for an unknown word. */
static int action_named(const char *word) {
    static const char *const words[] = {
        [DO_ERRNO] = "fail",  [DO_DISK_FULL] = "fill-disk",  [DO_SHORT_WRITE] = "cut-write",
        [DO_PAUSE] = "pause", [DO_FREEZE] = "pause-process", [DO_KILL] = "kill",
        [DO_DELAY] = "delay", [DO_KILL_AFTER] = "kill-after"};
    for (int action = 0; action <= DO_DELAY; action++)
        if (!strcmp(word, words[action]))
            return action;
    return -1;
}

bool rules_arm(struct rules *rules, unsigned slot, const char *text) {
    if (slot >= MAX_RULES)
        return false;
    rules_disarm(rules, slot);
    struct rule *rule = &rules->slots[slot];
    memset(rule, 0, offsetof(struct rule, steps));
    rules->reported &= ~(UINT64_C(1) << slot);
    char word[16];
    if (sscanf(text, "%15s %d %" SCNu32 " %" SCNu64, word, &rule->amount, &rule->chance, &rule->seed) != 4)
        return false;
    rule->action = action_named(word);
    while ((text = strchr(text, '\t')))
        if (rule->step_count == MAX_STEPS || !parse_step(&rule->steps[rule->step_count++], ++text))
            return false;
    if (!rule->step_count || rule->action < 0 || rule->action > DO_DELAY)
        return false;
    rules->armed |= UINT64_C(1) << slot;
    return true;
}

void rules_disarm(struct rules *rules, unsigned slot) {
    if (slot < MAX_RULES)
        rules->armed &= ~(UINT64_C(1) << slot);
}

static bool reaches_point(struct rule *rule, const struct op *op) {
    const struct step *step = &rule->steps[rule->step];
    if (!(step->kinds >> op->is.kind & 1) || rule->seen >= step->last)
        return false;
    if (!pattern_matches(step->pattern, op->path) &&
        !(op_has_two_names(op) && pattern_matches(step->pattern, op->source)))
        return false;
    if (++rule->seen < step->first)
        return false;
    if (rule->step + 1 == rule->step_count)
        return true;
    rule->step++;
    rule->seen = 0;
    return false;
}

/* The write that fills the disk gets its last free block, if that still leaves the write short. */
static bool run_out_of_space(const struct op *op, bool filling, struct decision *decision) {
    if (!(op->is.flags & FLAG_NEEDS_SPACE))
        return false;
    uint64_t room = op->room_bytes;
    if (op->is.kind == OP_WRITE && filling && !room)
        room = block_ceiling(op->is.offset + 1) - op->is.offset;
    if (room && room < op->is.length)
        decision->cut_bytes = room;
    else
        decision->error = ENOSPC;
    return true;
}

static bool cut_in_half(const struct op *op, struct decision *decision) {
    uint64_t half = op->is.length / 2;
    if (op->is.flags & FLAG_DIRECT)
        half -= half % BLOCK_BYTES;
    if (op->is.kind != OP_WRITE || !half)
        return false;
    decision->cut_bytes = half;
    return true;
}

static uint64_t mixed(uint64_t value) {
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
    return value ^ value >> 32;
}

static bool is_drawn(struct rule *rule, const char *path) {
    uint64_t stream = mixed(rule->seed + 1);
    for (; *path; path++)
        stream = mixed(stream + (unsigned char)*path);
    return mixed(stream + rule->draws[stream % CHANCE_STREAMS]++) % CHANCE_SCALE < rule->chance;
}

static bool act(struct rule *rule, const struct op *op, struct decision *decision) {
    if (rule->filled_disk)
        return run_out_of_space(op, false, decision);
    if (!reaches_point(rule, op) || (rule->chance < CHANCE_SCALE && !is_drawn(rule, op->path)))
        return false;
    switch (rule->action) {
    case DO_DISK_FULL:
        rule->filled_disk = true;
        return run_out_of_space(op, true, decision);
    case DO_SHORT_WRITE:
        return cut_in_half(op, decision);
    case DO_ERRNO:
        decision->error = rule->amount;
        return true;
    case DO_DELAY:
        decision->delay_ms = rule->amount > decision->delay_ms ? rule->amount : decision->delay_ms;
        return true;
    case DO_FREEZE:
        return decision->pause = decision->freeze = true;
    case DO_PAUSE:
        return decision->pause = true;
    case DO_KILL:
        return decision->kill = true;
    default:
        return decision->kill_after = true;
    }
}

struct decision rules_decide(struct rules *rules, const struct op *op) {
    struct decision decision = {0};
    for (uint64_t left = rules->armed; left; left &= left - 1) {
        int slot = __builtin_ctzll(left);
        if (act(&rules->slots[slot], op, &decision)) {
            decision.fired |= UINT64_C(1) << slot;
            rules->slots[slot].firings++;
        }
    }
    return decision;
}

uint64_t rules_news(const struct rules *rules, const struct decision *decision) {
    return decision->fired & rules->armed & (decision->pause ? UINT64_MAX : ~rules->reported);
}

bool rules_concern(const struct rules *rules, uint32_t kinds, const char *path) {
    for (uint64_t left = rules->armed; left; left &= left - 1) {
        const struct rule *rule = &rules->slots[__builtin_ctzll(left)];
        for (const struct step *step = rule->steps; step < rule->steps + rule->step_count; step++)
            if (rule->action == DO_DISK_FULL ||
                (step->kinds & kinds && (!path || pattern_matches(step->pattern, path))))
                return true;
    }
    return false;
}
