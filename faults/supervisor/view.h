/* Sets up what the program sees: the private copies at their real paths, and the user that it runs as. The
 * supervisor takes the same view itself, before it starts the program, so that a path means the same to both.
 */
#pragma once
#include <stdbool.h>

/* Shows `source`, and all that is mounted below it, at `target`. Binds are made in the order in which they
 * are added. One that is optional is left out if either of its ends has vanished. */
void view_add_bind(const char *source, const char *target, bool is_optional);

/* `text` is a volume's kinship, a space, and its path. Returns false if there is no room for it. */
bool view_add_volume(const char *text);
bool view_add_ignored(const char *pattern);

/* `ids` is a user, a group and further groups, as numbers with spaces between them. */
void view_set_user(const char *ids);

/* Makes the binds, in a mount namespace if there are any, and fills in the volumes of the settings. These two
 * return false on failure, with errno set. */
bool view_enter(const char *directory);

/* With `takes_streams`, stdout and stderr are given to the user too. */
bool view_become_user(bool takes_streams);
