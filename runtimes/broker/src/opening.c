/* The calls that open a file. */
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "broker.h"

enum { RESOLVE_NO_LINKS = 0x04, RESOLVE_UNDER_START = 0x08 };
enum { RESOLVE_IN_START = 0x10, RESOLVE_BARS_MAGIC = 0x1e, MAX_OPEN_HOW = 4096 };

struct opening {
    uint64_t flags, mode, resolve;
};

static bool has_all(uint64_t flags, uint64_t wanted) { return (flags & wanted) == wanted; }

/* The kernel judges the structure and its `resolve` flags, on a look-up that opens nothing. */
static long read_open_how(const struct request *request, struct opening *how) {
    static char whole[MAX_OPEN_HOW], path[PATH_MAX];
    uint64_t size = request->rest[1];
    if (size < sizeof *how || size > sizeof whole) return size > sizeof whole ? -E2BIG : -EINVAL;
    long result = read_memory(request, request->rest[0], whole, size);
    if (result) return result;
    memcpy(how, whole, sizeof *how);
    bool is_served = !(how->flags & O_PATH) && (serves_reads || how->flags & (O_ACCMODE | O_CREAT | O_TRUNC));
    if (!is_served && view->has_mounts) return CONTINUE;
    if (syscall(437 /* openat2 */, -1, "", whole, size) < 0 && errno != ENOENT) return -errno;
    if (!how->resolve || !view->has_mounts) return 0;

    result = act_as_caller(request, false) ?: read_text(request, request->arguments[1], path, sizeof path);
    if (result) return result;
    bool is_from_root = *path == '/' && !(how->resolve & (RESOLVE_IN_START | RESOLVE_UNDER_START));
    long start = is_from_root ? callers_root(request) : callers_descriptor(request, request->folder);
    if (start < 0) return start;
    bool follows = !(how->flags & O_NOFOLLOW) && !has_all(how->flags, O_CREAT | O_EXCL);
    uint64_t resolve = how->resolve | (is_from_root ? RESOLVE_IN_START : 0);
    long found = result_of(open_with(start, path, O_PATH | (follows ? 0 : O_NOFOLLOW), resolve));
    close(start);
    if (found >= 0) close(found);
    return found == -EXDEV || found == -ELOOP || found == -EAGAIN ? found : 0;
}

/* A write through a shared mapping leaves these on a file, where any other write clears them. */
static bool drop_privileges(int fd, const struct stat *facts, int flags) {
    if (!(facts->st_mode & (SET_ID | 0111)) || !(flags & O_ACCMODE)) return true;
    if (facts->st_mode & SET_ID && fchmod(fd, facts->st_mode & 01777)) return false;
    return fgetxattr(fd, "security.capability", NULL, 0) < 0 || !fchown(fd, -1, -1);
}

/* Never blocks, and opens nothing but a regular file, whatever the host does meanwhile. */
static long open_regular(const struct request *request, int folder, const char *leaf, int flags,
                         mode_t mode) {
    bool is_new = has_all(flags, O_CREAT | O_EXCL) || has_all(flags, O_TMPFILE);
    int added = is_new ? 0 : O_NONBLOCK | O_NOFOLLOW | O_NOCTTY;
    int fd = openat(folder, leaf, flags | added, mode & 01777);
    if (fd < 0) return -errno;
    struct stat facts = {.st_mode = mode};
    bool is_fit = is_new || (!fstat(fd, &facts) && S_ISREG(facts.st_mode) &&
                             drop_privileges(fd, &facts, flags) && !fcntl(fd, F_SETFL, flags));
    if (is_fit) return hand_over(request, fd, flags, facts.st_mode & 0111);
    close(fd);
    return -EPERM;
}

/* A save on the host may have just removed the mount that hides a file, so check its name. */
static long open_to_read(const struct request *request, struct place *place, int flags) {
    if (!serves_reads || place->tree->is_own || !*place->tree->path) return CONTINUE;
    if (!place->exists) return -ENOENT;
    if (!S_ISREG(place->facts.st_mode)) return CONTINUE;
    update_rules(false);
    bool is_secret = classify(place->tree, place->path) & SECRET;
    long verdict = is_secret ? ask(ASK_READ, place, "", flags, 0) : PROCEED;
    if (verdict < 0) return verdict;
    if (verdict == PROCEED && place->object >= 0) return CONTINUE;
    if (verdict == USE_SHADOW) return open_regular(request, place->folder, place->leaf, flags & ~O_CREAT, 0);
    if (!view->has_mounts && is_secret) view->look_again(place);
    if (!view->has_mounts) return CONTINUE;
    return open_regular(request, place->view_folder, place->leaf, flags & ~O_CREAT, 0);
}

/* The holder has made it writable. A new file opens for writing whatever mode it is to have. */
static long open_new_shadow(const struct request *request, const struct place *place,
                            const struct opening *how) {
    int fd = openat(place->folder, place->leaf, how->flags & ~(O_CREAT | O_EXCL));
    if (fd < 0) return -errno;
    fchmod(fd, masked(how->mode));
    return hand_over(request, fd, how->flags, true);
}

static long open_to_write(const struct request *request, struct place *place,
                          const struct opening *how) {
    int flags = how->flags;
    if (place->folder < 0) return CONTINUE;
    if (has_all(flags, O_TMPFILE))
        return open_regular(request, place->folder, place->leaf, flags, how->mode);
    if (flags & O_DIRECTORY) return CONTINUE;
    if (!place->exists && !(flags & O_CREAT)) return -ENOENT;
    if (place->ends_in_slash) return -EISDIR;
    bool is_special = place->exists && !S_ISREG(place->facts.st_mode);
    if (is_special) return has_all(flags, O_CREAT | O_EXCL) ? -EEXIST : CONTINUE;

    if (kinds_of(place) & GUARDED) {
        if (!place->exists && faccessat(place->folder, ".", W_OK, AT_EACCESS)) return -errno;
        long verdict = ask(ASK_OPEN, place, "", flags, how->mode);
        if (verdict < 0) return verdict;
        if (verdict == USE_SHADOW) flags &= ~O_EXCL;
        if (verdict == USE_SHADOW && !place->exists) return open_new_shadow(request, place, how);
    }
    return open_regular(request, place->folder, place->leaf, flags, how->mode);
}

static long open_in_tree(const struct request *request, struct place *place, const struct opening *how) {
    bool creates = has_all(how->flags, O_TMPFILE) || (how->flags & O_CREAT && !place->exists);
    if (!creates && !has_all(how->flags, O_CREAT | O_EXCL) && !(how->flags & (O_ACCMODE | O_TRUNC)))
        return open_to_read(request, place, how->flags);
    return (creates ? act_as_caller(request, true) ?: create_as_owner() : 0) ?: open_to_write(request, place, how);
}

long handle_open(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    struct opening how = {(uint32_t)request->rest[0], request->rest[1], 0};
    long result = 0;
    if (request->call->action == DO_CREAT)
        how = (struct opening){O_CREAT | O_WRONLY | O_TRUNC, request->rest[0], 0};
    if (request->call->action == DO_OPEN2) result = read_open_how(request, &how);
    if (result || (how.flags & O_PATH && view->has_mounts)) return result ?: CONTINUE;

    bool is_exclusive = has_all(how.flags, O_CREAT | O_EXCL);
    unsigned way = how.flags & O_NOFOLLOW || is_exclusive ? 0 : FOLLOW_LINK;
    if (how.resolve & RESOLVE_IN_START) way |= WITHIN_START;
    if (how.resolve & RESOLVE_BARS_MAGIC) way |= NO_MAGIC_LINKS;
    if (how.resolve & RESOLVE_NO_LINKS) way |= NO_LINKS;
    if (how.resolve & RESOLVE_UNDER_START) way |= BENEATH_START;
    if ((result = act_as_caller(request, false) ?: locate_first(request, place, way))) return result;
    result = place->tree && !(how.flags & O_PATH) ? open_in_tree(request, place, &how) : CONTINUE;
    return result == CONTINUE ? view->open_for_kernel(request, place, how.flags) : result;
}
