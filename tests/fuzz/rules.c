/* Feeds each line of stdin to the rule parser, and has the rule judge a few operations. */
#include "../../faults/common/rules.c"
#include "../../faults/common/pattern.c"

int main(void) {
    static struct rules rules;
    static struct op op = {
        .record = {.length = 9, .flags = FLAG_NEEDS_SPACE}, .path = "d/a.log", .source = "b"};
    char *line = NULL;
    size_t capacity = 0;
    for (unsigned count = 0; getline(&line, &capacity, stdin) > 0; count++) {
        line[strcspn(line, "\n")] = '\0';
        rules_arm(&rules, count % 3, line);
        for (op.record.kind = 0; op.record.kind <= OP_LOCK; op.record.kind++)
            rules_decide(&rules, &op);
        rules_concern(&rules, UINT32_MAX, op.path);
        assert(rules_are_sound(&rules));
    }
    free(line);
}
