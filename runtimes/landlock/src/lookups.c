/* The calls that only ask about a file. Landlock lets all of them pass, so the broker makes them. */
#include <string.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "landlock.h"

enum { STATX_BYTES = 256, SYNC_FLAGS = 0x6000, MAX_XATTR_NAME = 256, MAX_XATTR_VALUE = 65536 };
enum { MOUNT_READ_ONLY = 1, FACCESSAT2 = 439 };

static long locate_existing(const struct request *request, struct place *place) {
    const struct call *call = request->call;
    bool follows = call->at_flags != NEVER_FOLLOWS && !(request->at_flags & AT_SYMLINK_NOFOLLOW);
    return locate_first(request, place, follows ? FOLLOW_LINK : 0) ?: place->exists ? 0 : -ENOENT;
}

/* Leaves an O_PATH descriptor of the file in `object`. */
static long locate_object(const struct request *request, struct place *place) {
    long result = locate_existing(request, place);
    if (result || place->object >= 0) return result;
    place->object = openat(place->view_folder, place->view_leaf, O_PATH | O_NOFOLLOW);
    return place->object < 0 ? -errno : 0;
}

static bool names_descriptor(const struct request *request) {
    char first;
    if (request->call->path == NONE) return true;
    uint64_t path = request->arguments[request->call->path];
    return request->at_flags & AT_EMPTY_PATH && (!path || (!read_memory(request, path, &first, 1) && !first));
}

long handle_stat(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    if (request->at_flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | SYNC_FLAGS)) return -EINVAL;
    int folder = AT_FDCWD, flags = request->at_flags & SYNC_FLAGS;
    const char *name = link_of_caller(request, request->folder);
    bool is_descriptor = names_descriptor(request), is_statx = request->call->number == SYS_statx;
    if (is_descriptor && access_of_link(folder, name) > 0) { /* the broker has opened it */
        if (!is_statx && stat(name, &place->facts)) return -EBADF;
    } else {
        long result = is_descriptor ? walk_to_descriptor(request, place, request->folder)
                                    : locate_existing(request, place);
        if (result) return result;
        folder = place->tree ? place->view_folder : place->object;
        name = place->tree ? place->view_leaf : "";
        flags |= AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
    }
    if (!is_statx) return write_memory(request, request->rest[0], &place->facts, sizeof place->facts);
    char facts[STATX_BYTES];
    return result_of(syscall(SYS_statx, folder, name, flags, request->rest[0], facts))
               ?: write_memory(request, request->rest[1], facts, sizeof facts);
}

long handle_statfs(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    struct statfs system;
    long result = locate_object(request, place) ?: result_of(fstatfs(place->object, &system));
    if (result) return result;
    if (place->tree && !place->tree->writable) system.f_flags |= MOUNT_READ_ONLY;
    return write_memory(request, request->rest[0], &system, sizeof system);
}

long handle_read_link(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    static char text[PATH_MAX];
    int room = request->rest[1];
    long length = room <= 0 ? -EINVAL : locate_first(request, place, request->folder >= 0 ? ALLOW_EMPTY : 0);
    if (length || !place->exists) return length ?: -ENOENT;
    if (!place->tree || !S_ISLNK(place->facts.st_mode)) return place->object >= 0 && !S_ISDIR(place->facts.st_mode) ? -ENOENT : -EINVAL;
    if ((length = read_link(request, place, text)) < 0) return length;
    if (length > room) length = room;
    return write_memory(request, request->rest[0], text, length) ?: length;
}

long handle_get_xattr(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    static char name[MAX_XATTR_NAME], value[MAX_XATTR_VALUE];
    bool lists = request->call->action == DO_LISTXATTR;
    const uint64_t *answer = request->rest + !lists;
    size_t room = answer[1] < sizeof value ? answer[1] : sizeof value;
    long result = lists ? 0 : read_text(request, request->rest[0], name, sizeof name);
    if ((result = result == -ENAMETOOLONG ? -ERANGE : result ?: locate_object(request, place))) return result;
    const char *path = path_of_descriptor(place->object);
    result = result_of(lists ? listxattr(path, value, room) : getxattr(path, name, value, room));
    return result <= 0 || !room ? result : write_memory(request, answer[0], value, result) ?: result;
}

long handle_any_access(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    int wanted = request->rest[0];
    if (wanted & ~(R_OK | W_OK | X_OK)) return -EINVAL;
    if (request->at_flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_EACCESS)) return -EINVAL;
    long result = wanted ? locate_object(request, place) : locate_existing(request, place);
    if (result || !wanted) return result;
    if (syscall(FACCESSAT2, place->object, "", wanted, AT_EMPTY_PATH)) return -errno;
    bool is_stored = S_ISREG(place->facts.st_mode) || S_ISDIR(place->facts.st_mode);
    return wanted & W_OK && is_stored && place->tree && !place->tree->writable ? -EROFS : 0;
}

long handle_getcwd(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    struct stat facts;
    if (stat(link_of_caller(request, AT_FDCWD), &facts) || !facts.st_nlink) return -ENOENT;
    long result = folder_of_caller(request, AT_FDCWD, place->path);
    if (result) return result;
    if (!*place->path) strcpy(place->path, "/");
    size_t size = strlen(place->path) + 1;
    return size > request->rest[1] ? -ERANGE : write_memory(request, request->rest[0], place->path, size) ?: (long)size;
}
