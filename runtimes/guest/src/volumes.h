/* Saving a volume to the host, and filling one from it. guest_disk/items.py is the host's end. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One name. It is followed by its path, a link's target and its extended attributes, each of
 * those a name, a NUL, a 32-bit size and a value. With HAS_CONTENT, extents come next. */
struct item {
    uint64_t stamp; /* a hash of the path and its status, which any change alters */
    uint64_t inode; /* not 0 for a file with several names, and the same for them all */
    uint64_t size;
    int64_t modified_ns, changed_ns;
    uint32_t uid, gid, attributes_length;
    uint16_t mode;
    uint16_t error; /* why it could not be read */
    uint16_t flags, path_length, link_length, unused;
};

enum {
    HAS_CONTENT = 1,
    IS_HARD_LINK = 2,  /* to the earlier item with this inode; in a fill, to the link's target */
    IS_UNCHANGED = 4,  /* a folder that is sent only as the parent of others */
    IS_LAST = 8,       /* followed by a byte for each known stamp: 1 if it was seen */
    IS_SEARCHABLE = 16, /* a folder that cannot be listed, though what is in it can be reached */
    IS_OPAQUE = 32,    /* in a fill: empty this folder */
    IS_FINAL = 64,     /* in a fill: this folder is complete, so give it its mode and time */
    IS_OPTIONAL = 128, /* in a fill: the runtime made this folder, and it may not be ours */
};

struct extent { /* followed by `length` bytes. A length of 0 ends the file. */
    uint64_t offset, length;
};

enum survey { SAVE, LIST, MEASURE_ONLY };

/* Relative paths, as the host sends them: a 32-bit count, then each with a NUL. */
struct paths {
    char **each;
    uint32_t count;
};

/* files_save.c */
struct paths take_paths(void);
bool has_path(const struct paths *sorted, const char *path);
void take_exactly(void *data, size_t size);
void save_volume(const char *root, enum survey survey);
void measure_volume(const char *root, int64_t since_ns, bool is_held);
void restore_modes(void);

/* files_fill.c */
void fill_volume(const char *root);
