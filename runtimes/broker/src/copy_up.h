/* An overlay mounted with `userxattr` answers EXDEV to the rename of a folder that has a part in a
 * lower layer. So before the kernel sees such a rename, the folder is rebuilt in the upper layer,
 * under the same name. The broker does that where it runs, and the guest elsewhere.
 *
 * Invariants:
 * - It is done with the caller's rights, and the rename itself is left to the kernel.
 * - No link is followed, and no mount is entered or moved.
 * - Files are copied up where they lie. Only then are one folder's entries moved to its
 *   replacement, and they are moved back if that fails. No file is ever deleted. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* As the unused sixth argument, this takes a rename past the guest's filter. */
#define OWN_RENAME 0x66756d65

struct name {
    int folder;
    const char *leaf;
};

/* Whether a rename with these renameat2 flags may need `prepare_rename`. It changes nothing. */
bool moves_overlay_folder(struct name from, struct name to, unsigned flags);

/* Returns 0 if the rename should go on, or the negative errno of a full disk. `meanwhile`, unless
 * it is NULL, is called after each file. */
int prepare_rename(struct name from, struct name to, unsigned flags, void (*meanwhile)(void));
