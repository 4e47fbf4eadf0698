/* Lists a folder as the sandbox is to see it. A mount can make a name seem deleted, or of another
 * type, but the folder below would still list it as it is on the host. */
#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "broker.h"

struct listed {
    uint64_t inode, offset;
    uint16_t length;
    uint8_t type;
    char name[];
};

/* Corrects the entries in place, and returns their new size. */
static size_t correct(int folder, const struct stat *own, char *entries, size_t size) {
    size_t kept = 0;
    for (size_t at = 0, length; at < size; at += length) {
        struct listed *entry = (struct listed *)(entries + at);
        struct stat facts;
        length = entry->length;
        if (is_unlisted(own, entry->name)) continue;
        if (!fstatat(folder, entry->name, &facts, AT_SYMLINK_NOFOLLOW))
            entry->type = IFTODT(facts.st_mode);
        else if (errno == ENOENT)
            continue;
        memmove(entries + kept, entry, length);
        kept += length;
    }
    return kept;
}

long handle_list(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    static _Alignas(struct listed) char entries[32768];
    update_rules(false);
    if (!has_shadows() || request->folder < 0) return CONTINUE;
    long fd = callers_descriptor(request, request->folder);
    if (fd < 0) return CONTINUE;
    place->object = fd;
    if (fstat(fd, &place->facts) || !is_shadowed_folder(&place->facts)) return CONTINUE;

    unsigned room = request->rest[1];
    if (room > sizeof entries) room = sizeof entries;
    long result = act_as_caller(request, false);
    while (!result) {
        long size = result_of(syscall(SYS_getdents64, fd, entries, room));
        if (size <= 0) return size;
        result = correct(fd, &place->facts, entries, size);
    }
    return result < 0 ? result : write_memory(request, request->rest[0], entries, result) ?: result;
}
