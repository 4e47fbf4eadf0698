/* Lists the folders that look different inside: /proc, /dev/pts, and those with a cover in them. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "landlock.h"

static struct place *entry_place;

static bool is_shown(int folder, const struct stat *own, struct listed *entry) {
    (void)folder;
    char *end = entry_place->path + strlen(entry_place->path);
    if (!strcmp(entry->name, ".") || !strcmp(entry->name, "..")) return true;
    if (is_unlisted(own, entry->name)) return false;
    snprintf(end, NAME_MAX + 2, "/%s", entry->name);
    long result = look(entry_place, true);
    *end = '\0';
    if (!result && entry_place->exists) entry->type = IFTODT(entry_place->facts.st_mode);
    return result ? result != -ENOENT : entry_place->exists;
}

static bool is_top_of_kernel_tree(const struct stat *facts) {
    static struct stat proc, terminals;
    if (!proc.st_ino) stat("/proc", &proc), stat("/dev/pts", &terminals);
    return is_same_file(facts, &proc) || is_same_file(facts, &terminals);
}

/* Docker lets the broker take no copy of a descriptor. So it opens the folder again, reads on from
 * the caller's position, and puts its own descriptor in the place of the caller's. */
long handle_any_list(const struct request *request, struct place *place, struct place *other) {
    const char *link = link_of_caller(request, request->folder);
    struct stat facts;
    update_rules(false);
    if (request->folder < 0 || stat(link, &facts) || !S_ISDIR(facts.st_mode)) return CONTINUE;
    if (!is_top_of_kernel_tree(&facts) && !is_shadowed_folder(&facts)) return CONTINUE;
    if (access_of_link(AT_FDCWD, link) != R_OK || folder_of_caller(request, request->folder, other->path))
        return CONTINUE;
    if ((place->object = open(link, O_RDONLY | O_DIRECTORY)) < 0) return -errno;
    if (lseek(place->object, descriptor_field(request, request->folder, "pos:"), SEEK_SET) < 0) return -errno;
    entry_place = other;
    long size = list_for_caller(request, place->object, &facts, is_shown);
    int flags = descriptor_field(request, request->folder, "flags:");
    long result = size < 0 ? size : put_descriptor(request, place->object, flags, request->folder);
    return result < 0 ? result : size;
}
