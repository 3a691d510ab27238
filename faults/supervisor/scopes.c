/* Makes a volume of each scope, so that its operations are seen, and rewrites their paths for each rule. */
#include "scopes.h"

#include "../common/root.h"
#include "../common/shared.h"
#include "integrity.h"

#include <string.h>

static uint64_t scoped_rules;
static char directories[MAX_RULES][PATH_MAX];

static bool add_volume(const char *directory) {
    for (unsigned volume = 0; volume < settings.volume_count; volume++)
        if (strcmp(root_path(volume), directory) == 0)
            return true;
    return root_add_volume(directory);
}

bool scopes_set(unsigned rule_index, uint32_t looks, const char *directory) {
    if (rule_index >= MAX_RULES || *directory != '/' || strlen(directory) >= PATH_MAX)
        return false;
    strcpy(directories[rule_index], directory);
    scoped_rules = (scoped_rules & shared->rules.armed) | rule_bit(rule_index);
    settings.looks |= looks;
    root_drop_further_volumes();
    bool has_room = true;
    for (uint64_t left = scoped_rules; left;)
        has_room &= add_volume(directories[take_rule_index(&left)]);
    integrity_publish_settings();
    return has_room;
}

/* Returns false, and leaves the path absolute, if it is not in the directory. */
static bool make_relative(const char *path, const char *directory, char relative[PATH_MAX]) {
    char absolute[2 * PATH_MAX];
    root_make_absolute(path, absolute);
    bool is_inside = path_is_within(absolute, directory);
    const char *rest = is_inside ? absolute + strlen(directory) : absolute;
    if (is_inside)
        rest = *rest ? rest + 1 : ".";
    size_t length = strnlen(rest, PATH_MAX - 1);
    memcpy(relative, rest, length);
    relative[length] = '\0';
    return is_inside;
}

uint64_t scopes_rules_for(const char *path) {
    char relative[PATH_MAX];
    uint64_t rules = ~scoped_rules;
    for (uint64_t left = scoped_rules; left;) {
        unsigned rule_index = take_rule_index(&left);
        if (make_relative(path, directories[rule_index], relative))
            rules |= rule_bit(rule_index);
    }
    return rules;
}

/* Returns false if the operation has nothing to do with the directory. */
static bool seen_from(const char *directory, const struct op *op, struct op *seen) {
    *seen = *op;
    bool is_inside = make_relative(op->path, directory, seen->path);
    if (!op_has_two_names(op))
        return is_inside;
    bool is_source_inside = make_relative(op->source, directory, seen->source);
    seen->record.flags &= ~FLAG_FROM_OUTSIDE;
    if (!is_source_inside)
        seen->record.flags |= FLAG_FROM_OUTSIDE;
    return is_inside || is_source_inside;
}

struct decision scopes_decide(const struct op *op) {
    static struct op seen;
    struct decision decision = {0};
    rules_add_to_decision(&shared->rules, ~scoped_rules, op, &decision);
    for (uint64_t left = scoped_rules; left;) {
        unsigned rule_index = take_rule_index(&left);
        if (seen_from(directories[rule_index], op, &seen))
            rules_add_to_decision(&shared->rules, rule_bit(rule_index), &seen, &decision);
    }
    return decision;
}
