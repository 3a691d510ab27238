/* Matches a path against a pattern, for rules.c.
 *
 * Backtracking is exponential in the number of stars, so every way of matching is followed at once:
 * `reached[i]` says whether the pattern so far can match the first i bytes of the path. */
#include "pattern.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define ANY_BYTE (-1)

struct matching {
    const char *path;
    size_t path_bytes;
    bool reached[PATH_MAX];
};

static void match_star(struct matching *matching, bool crosses_directories) {
    for (size_t i = 0; i < matching->path_bytes; i++)
        if (matching->reached[i] && (crosses_directories || matching->path[i] != '/'))
            matching->reached[i + 1] = true;
}

/* Returns false if no way of matching is left. */
static bool match_byte(struct matching *matching, int wanted) {
    bool any_reached = false;
    for (size_t i = matching->path_bytes; i > 0; i--) {
        int byte = (unsigned char)matching->path[i - 1];
        bool fits = wanted == ANY_BYTE ? byte != '/' : byte == wanted;
        matching->reached[i] = matching->reached[i - 1] && fits;
        if (matching->reached[i])
            any_reached = true;
    }
    matching->reached[0] = false;
    return any_reached;
}

/* Consumes one byte of the pattern, or one %XX, and returns the byte that it asks for. */
static int take_byte(const char **next, const char *end) {
    const unsigned char *at = (const unsigned char *)*next;
    if (end - *next >= 3 && at[0] == '%' && isxdigit(at[1]) && isxdigit(at[2])) {
        char digits[] = {at[1], at[2], '\0'};
        *next += 3;
        return strtol(digits, NULL, 16);
    }
    *next += 1;
    return at[0] == '?' ? ANY_BYTE : at[0];
}

bool pattern_matches(const char *pattern, const char *path) {
    struct matching matching; /* It is too large to be cleared as a whole for each call. */
    matching.path = path;
    matching.path_bytes = strnlen(path, PATH_MAX - 1);
    memset(matching.reached, 0, matching.path_bytes + 1);
    matching.reached[0] = true;

    const char *end = pattern + strnlen(pattern, PATH_MAX);
    while (pattern < end) {
        size_t stars = 0;
        while (pattern + stars < end && pattern[stars] == '*')
            stars++;
        pattern += stars;
        if (stars)
            match_star(&matching, stars > 1);
        else if (!match_byte(&matching, take_byte(&pattern, end)))
            return false;
    }
    return matching.reached[matching.path_bytes];
}
