/* The calls that change a file's mode, owner, times, size or extended attributes, and access. */
#include <string.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "broker.h"

enum { MAX_XATTR_NAME = 256, MAX_XATTR_VALUE = 65536 };

static long set_times(const struct request *request, int fd) {
    enum action action = request->call->action;
    int64_t given[4] = {0};
    if (!request->rest[0]) return result_of(syscall(SYS_utimensat, fd, "", NULL, AT_EMPTY_PATH));
    long result = read_memory(request, request->rest[0], given, action == DO_UTIME ? 16 : 32);
    if (result) return result;
    if (action == DO_UTIME) given[2] = given[1], given[1] = 0;
    for (int i = 1; action == DO_UTIMES && i < 4; i += 2) {
        if (given[i] < 0 || given[i] >= 1000000) return -EINVAL;
        given[i] *= 1000;
    }
    return result_of(syscall(SYS_utimensat, fd, "", given, AT_EMPTY_PATH));
}

static long change_xattr(const struct request *request, int fd) {
    static char name[MAX_XATTR_NAME], value[MAX_XATTR_VALUE];
    long result = read_text(request, request->rest[0], name, sizeof name);
    if (result) return result == -ENAMETOOLONG ? -ERANGE : result;
    if (request->call->action == DO_REMOVEXATTR)
        return result_of(removexattr(path_of_descriptor(fd), name));
    size_t size = request->rest[2];
    if (size > sizeof value) return -E2BIG;
    if (size && (result = read_memory(request, request->rest[1], value, size))) return result;
    return result_of(setxattr(path_of_descriptor(fd), name, value, size, request->rest[3]));
}

static bool is_the_hosts(const struct place *place, int fd) {
    return view->has_mounts ? is_on_writable_mount(fd) : !place->tree || !place->tree->is_own;
}

static long change_mode(const struct place *place, int fd, mode_t mode) {
    struct stat facts;
    if (fstat(fd, &facts)) return -errno;
    if (S_ISLNK(facts.st_mode)) return -EOPNOTSUPP;
    if (mode & SET_ID && !S_ISDIR(facts.st_mode) && is_the_hosts(place, fd)) mode &= ~SET_ID;
    return result_of(chmod(path_of_descriptor(fd), mode));
}

static long change(const struct request *request, const struct place *place, int fd) {
    const uint64_t *rest = request->rest;
    switch (request->call->action) {
    case DO_CHMOD: return change_mode(place, fd, rest[0] & 07777);
    case DO_CHOWN: return result_of(fchownat(fd, "", rest[0], rest[1], AT_EMPTY_PATH));
    case DO_TRUNCATE: return result_of(truncate(path_of_descriptor(fd), rest[0]));
    case DO_SETXATTR: case DO_REMOVEXATTR: return change_xattr(request, fd);
    default: return set_times(request, fd);
    }
}

static long locate_target(const struct request *request, struct place *place) {
    const struct call *call = request->call;
    bool sets_times = call->action == DO_UTIMENS || call->action == DO_UTIMES;
    bool is_descriptor = call->path == NONE || (sets_times && !request->arguments[call->path]);
    if (!is_descriptor) {
        bool follows = call->at_flags != NEVER_FOLLOWS && !(request->at_flags & AT_SYMLINK_NOFOLLOW);
        return locate_first(request, place, follows ? FOLLOW_LINK : 0);
    }
    if (request->folder < 0 || request->at_flags) return CONTINUE;
    return view->locate_descriptor(request, place, request->folder);
}

long handle_attribute(const struct request *request, struct place *place, struct place *other) {
    /* The caller could swap in a descriptor that lies on the writable mount, so the kernel never
     * gets a call back that sets these bits. */
    bool sets_id = request->call->action == DO_CHMOD && request->rest[0] & SET_ID;
    if (request->at_flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) return -EINVAL;
    long result = act_as_caller(request, false) ?: locate_target(request, place);
    if (result) return result == CONTINUE && sets_id ? -EPERM : result;
    if (!place->exists) return -ENOENT;

    int folder = place->view_folder;
    if (place->tree && place->folder >= 0) {
        bool is_guarded = kinds_of(place) & GUARDED && !S_ISDIR(place->facts.st_mode);
        if (is_guarded && (result = ask(ASK_ALTER, place, "", 0, 0)) < 0) return result;
        folder = place->folder;
    } else if (view->has_mounts ? !sets_id : !!place->tree) {
        return CONTINUE;
    } else if (place->object >= 0) {
        return change(request, place, place->object);
    }
    if ((other->object = openat(folder, place->leaf, O_PATH | O_NOFOLLOW)) < 0) return -errno;
    result = change(request, place, other->object);
    return result == CONTINUE ? -EFAULT : result;
}

long handle_access(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    int wanted = request->rest[0];
    if (wanted & ~(R_OK | W_OK | X_OK)) return -EINVAL;
    if (request->at_flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_EACCESS)) return -EINVAL;
    unsigned how = request->at_flags & AT_SYMLINK_NOFOLLOW ? 0 : FOLLOW_LINK;
    long result = request->at_flags & AT_EACCESS ? act_as_caller(request, false) : act_as_real_caller(request);
    result = result ?: locate_first(request, place, how);
    if (result || !place->tree || place->folder < 0) return result ?: CONTINUE;
    if (!place->exists) return -ENOENT;
    /* The view's answer is right for a shadow too. EROFS means that the file's mode allows it. */
    int flags = AT_EACCESS | AT_SYMLINK_NOFOLLOW;
    result = result_of(syscall(439 /* faccessat2 */, place->view_folder, place->leaf, wanted, flags));
    if (result != -EROFS) return result;
    return syscall(439, place->folder, place->leaf, W_OK, flags) && errno == EROFS ? -EROFS : 0;
}
