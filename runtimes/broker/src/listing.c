/* Lists a folder as the sandbox is to see it. A mount can make a name seem deleted, or of another
 * type, but the folder below would still list it as it is on the host. */
#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "broker.h"

static bool is_shown(int folder, const struct stat *own, struct listed *entry) {
    struct stat facts;
    if (is_unlisted(own, entry->name)) return false;
    if (fstatat(folder, entry->name, &facts, AT_SYMLINK_NOFOLLOW)) return errno != ENOENT;
    entry->type = IFTODT(facts.st_mode);
    return true;
}

/* Corrects the entries in place, and returns their new size. */
static size_t correct(int folder, const struct stat *own, char *entries, size_t size, Corrector *keeps) {
    size_t kept = 0;
    for (size_t at = 0, length; at < size; at += length) {
        struct listed *entry = (struct listed *)(entries + at);
        length = entry->length;
        if (!keeps(folder, own, entry)) continue;
        memmove(entries + kept, entry, length);
        kept += length;
    }
    return kept;
}

long list_for_caller(const struct request *request, int folder, const struct stat *own, Corrector *keeps) {
    static _Alignas(struct listed) char entries[32768];
    unsigned room = request->rest[1];
    if (room > sizeof entries) room = sizeof entries;
    long result = act_as_caller(request, false);
    while (!result) {
        long size = result_of(syscall(SYS_getdents64, folder, entries, room));
        if (size <= 0) return size;
        result = correct(folder, own, entries, size, keeps);
    }
    return result < 0 ? result : write_memory(request, request->rest[0], entries, result) ?: result;
}

long handle_list(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    update_rules(false);
    if (!has_shadows() || request->folder < 0) return CONTINUE;
    long fd = callers_descriptor(request, request->folder);
    if (fd < 0) return CONTINUE;
    place->object = fd;
    if (fstat(fd, &place->facts) || !is_shadowed_folder(&place->facts)) return CONTINUE;
    return list_for_caller(request, fd, &place->facts, is_shown);
}
