/* Feeds each line of stdin to the rule parser, and has the rule judge a few operations. */
#include "../../faults/common/rules.c"

int main(void) {
    static struct rules rules;
    static struct op op = {.is = {.length = 9, .flags = FLAG_NEEDS_SPACE}, .path = "d/a.log", .source = "b"};
    char *line = NULL;
    size_t capacity = 0;
    for (unsigned slot = 0; getline(&line, &capacity, stdin) > 0; slot++) {
        line[strcspn(line, "\n")] = 0;
        rules_arm(&rules, slot % 3, line);
        for (op.is.kind = 0; op.is.kind <= OP_LOCK; op.is.kind++)
            rules_decide(&rules, &op);
        rules_concern(&rules, UINT32_MAX, op.path);
    }
    free(line);
}
