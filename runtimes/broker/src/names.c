/* The calls that make, remove and move names. */
#include <dirent.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "broker.h"
#include "copy_up.h"

enum { NO_REPLACE = 1, EXCHANGE = 2, MAX_SEARCH_DEPTH = 256 };

/* The kernel has its own errors for ".", ".." and a mount's root, and gives them before EROFS. */
static bool is_changeable(const struct place *place) {
    return place->tree && place->folder >= 0 && place->object < 0 && *place->name;
}

static bool is_folder(const struct place *place) {
    return place->exists && S_ISDIR(place->facts.st_mode);
}

/* The holder acts with its own rights, so the caller's are checked here. */
static long check_parent(const struct place *place) {
    return result_of(faccessat(place->folder, ".", W_OK, AT_EACCESS));
}

static long ask_about(enum question question, struct place *place, const char *other, int flags,
                      mode_t mode) {
    return check_parent(place) ?: ask(question, place, other, flags, mode);
}

static long outcome(long verdict) { return verdict < 0 ? verdict : 0; }

long handle_make(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    static char text[PATH_MAX];
    enum action action = request->call->action;
    mode_t mode = action == DO_SYMLINK ? 0 : request->rest[0];
    *text = '\0';
    long result = action == DO_SYMLINK ? read_text(request, request->rest[0], text, PATH_MAX) : 0;
    result = result ?: act_as_caller(request, false) ?: locate_first(request, place, MUST_BE_NEW);
    if (result || !is_changeable(place)) return result ?: CONTINUE;
    if (action != DO_MKDIR && (place->ends_in_slash || (action == DO_SYMLINK && !*text)))
        return -ENOENT;
    if (action == DO_MKNOD && (S_ISCHR(mode) || S_ISBLK(mode))) return -EPERM;
    if (action != DO_SYMLINK && (result = act_as_caller(request, true))) return result;
    if ((result = create_as_owner())) return result;

    enum question question = action == DO_MKDIR   ? ASK_MKDIR
                             : action == DO_MKNOD ? ASK_MKNOD
                                                  : ASK_SYMLINK;
    if (kinds_of(place) & GUARDED && (result = ask_about(question, place, text, 0, mode)))
        return outcome(result);
    if (action == DO_MKDIR) return result_of(mkdirat(place->folder, place->leaf, mode));
    if (action == DO_SYMLINK) return result_of(symlinkat(text, place->folder, place->leaf));
    return result_of(mknodat(place->folder, place->leaf, mode & ~SET_ID, 0));
}

/* Git prunes the records of a worktree whose folder is not shown in the sandbox. */
static bool is_guarded_against_removal(const struct place *place) {
    unsigned kinds = kinds_of(place);
    const char *extension = strrchr(place->leaf, '.');
    return kinds & GUARDED || (kinds & IN_WORKTREE && !(extension && !strcmp(extension, ".lock")));
}

long handle_remove(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    int flags = request->call->action == DO_RMDIR ? AT_REMOVEDIR
                : request->call->folder == NONE   ? 0
                                                  : (int)request->rest[0];
    if (flags & ~AT_REMOVEDIR) return -EINVAL;
    long result = act_as_caller(request, false) ?: locate_first(request, place, 0);
    if (result || !is_changeable(place)) return result ?: CONTINUE;
    if (!place->exists) return -ENOENT;
    if (!is_folder(place) && (flags || place->ends_in_slash)) return -ENOTDIR;
    if (is_folder(place) && !flags) return -EISDIR;
    if (is_guarded_against_removal(place) &&
        (result = ask_about(flags ? ASK_RMDIR : ASK_UNLINK, place, "", 0, 0)))
        return outcome(result);
    return result_of(unlinkat(place->folder, place->leaf, flags));
}

/* A folder that cannot be searched is taken to hold a guarded name. */
static bool holds_watched_name(int parent, const char *leaf, int depth) {
    int fd = depth ? openat(parent, leaf, O_RDONLY | O_DIRECTORY | O_NOFOLLOW) : -1;
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) return !depth || errno != ENOTDIR;
    bool found = false;
    for (struct dirent *entry; !found && (errno = 0, entry = readdir(folder));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        bool may_be_folder = entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN;
        found = is_watched_leaf(entry->d_name) ||
                (may_be_folder && holds_watched_name(fd, entry->d_name, depth - 1));
    }
    found |= errno != 0;
    closedir(folder);
    return found;
}

static bool needs_holder(const struct place *from, const struct place *to) {
    unsigned before = kinds_of(from), after = kinds_of(to);
    if (is_guarded_against_removal(from) || after & GUARDED) return true;
    if (!is_folder(from) || from->tree->is_own) return false;
    if ((before | after) & IN_GIT) return true;
    return !(before & after & IN_PACKAGE) &&
           holds_watched_name(from->folder, from->leaf, MAX_SEARCH_DEPTH);
}

static long rename_places(struct place *from, struct place *to, unsigned flags) {
    if (!is_changeable(from)) return CONTINUE;
    if (flags & ~(NO_REPLACE | EXCHANGE)) return -EINVAL;
    if (!from->exists || (flags & EXCHANGE && !to->exists)) return -ENOENT;
    if (flags & NO_REPLACE && to->exists) return -EEXIST;
    if (!is_folder(from) && (from->ends_in_slash || to->ends_in_slash)) return -ENOTDIR;
    if (view->holds_tree && (view->holds_tree(from->path) || view->holds_tree(to->path))) return -EBUSY;
    long result = 0;
    if (needs_holder(from, to) || (flags & EXCHANGE && needs_holder(to, from)))
        result = check_parent(to) ?: ask_about(ASK_RENAME, from, to->path, flags, 0);
    if (result) return outcome(result);
    return result_of(syscall(SYS_renameat2, from->folder, from->leaf, to->folder, to->leaf, flags));
}

static long link_places(struct place *from, struct place *to) {
    if (!from->exists) return -ENOENT;
    if (to->exists) return -EEXIST;
    if (is_folder(from)) return -EPERM;
    if (from->ends_in_slash || to->ends_in_slash) return from->ends_in_slash ? -ENOTDIR : -ENOENT;
    if (!from->tree) { /* a descriptor that the broker handed out, as for O_TMPFILE */
        long verdict = kinds_of(to) & GUARDED ? ask_about(ASK_MKNOD, to, "", 0, 0) : PROCEED;
        if (verdict) return outcome(verdict);
        const char *source = path_of_descriptor(from->object);
        return result_of(linkat(AT_FDCWD, source, to->folder, to->leaf, AT_SYMLINK_FOLLOW));
    }
    if (from->folder < 0) return -EXDEV;
    long result = 0;
    if ((kinds_of(from) | kinds_of(to)) & GUARDED)
        result = check_parent(to) ?: ask(ASK_LINK, from, to->path, 0, 0);
    if (result) return outcome(result);
    return result_of(linkat(from->folder, from->leaf, to->folder, to->leaf, 0));
}

/* The kernel makes a rename on the sandbox's own disk, once the overlay there would allow it. */
static long rename_on_own_disk(const struct place *from, const struct place *to, unsigned flags) {
    if (from->view_folder < 0 || from->object >= 0 || to->view_folder < 0 || to->object >= 0)
        return CONTINUE;
    struct name source = {from->view_folder, from->leaf}, target = {to->view_folder, to->leaf};
    if (!(is_folder(from) || is_folder(to)) || !moves_overlay_folder(source, target, flags))
        return CONTINUE;
    return prepare_rename(source, target, flags, take_waiting_calls) ?: CONTINUE;
}

long handle_move(const struct request *request, struct place *from, struct place *to) {
    static char path[PATH_MAX];
    bool is_link = request->call->action == DO_LINK, has_folders = request->call->folder != NONE;
    if (request->at_flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) return -EINVAL;
    unsigned how = request->at_flags & AT_SYMLINK_FOLLOW ? FOLLOW_LINK : 0;
    long result = act_as_caller(request, false)
                      ?: locate_first(request, from, how)
                      ?: read_text(request, request->rest[has_folders], path, sizeof path)
                      ?: view->locate(request, to, has_folders ? (int)request->rest[0] : AT_FDCWD, path, 0);
    if (result) return result;
    unsigned flags = request->call->number == SYS_renameat2 ? request->arguments[4] : 0;
    if (!is_changeable(to)) return is_link || !view->has_mounts ? CONTINUE : rename_on_own_disk(from, to, flags);
    bool is_handed_out = is_link && !from->tree && from->object >= 0;
    if (from->tree != to->tree && !is_handed_out) return from->exists ? -EXDEV : -ENOENT;
    return is_link ? link_places(from, to) : rename_places(from, to, flags);
}

/* A Unix socket's file is made by bind. Gives 0 if the broker is to make it. */
long locate_socket_file(const struct request *request, struct place *place, const char *path) {
    long result = act_as_caller(request, true) ?: view->locate(request, place, AT_FDCWD, path, 0);
    if (result || !is_changeable(place)) return result ?: CONTINUE;
    if (place->exists) return -EADDRINUSE;
    return kinds_of(place) & GUARDED ? outcome(ask_about(ASK_MKNOD, place, "", 0, 0)) : 0;
}

long bind_socket_file(const struct place *place, int fd, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(name) > sizeof address.sun_path) return -ENAMETOOLONG;
    memcpy(address.sun_path, name, strlen(name));
    if (fchdir(place->folder)) return -errno;
    return create_as_owner() ?: result_of(bind(fd, (struct sockaddr *)&address, sizeof address));
}

long handle_bind(const struct request *request, struct place *place, struct place *other) {
    struct { struct sockaddr_un address; char end; } given = {0};
    struct sockaddr_un *address = &given.address;
    size_t size = (socklen_t)request->rest[1];
    if (size <= offsetof(struct sockaddr_un, sun_path) || size > sizeof *address) return CONTINUE;
    if (read_memory(request, request->rest[0], address, size)) return CONTINUE;
    if (address->sun_family != AF_UNIX || !*address->sun_path) return CONTINUE;
    const char *path = (const char *)&given + offsetof(struct sockaddr_un, sun_path);
    long result = locate_socket_file(request, place, path) ?: callers_descriptor(request, request->folder);
    if (result < 0) return result;
    other->object = result;

    /* Programs pass a socket's name on, so an absolute path is kept if it fits. */
    bool is_whole = *path == '/' && strlen(place->path) < sizeof address->sun_path;
    return bind_socket_file(place, other->object, is_whole ? place->path : place->leaf);
}
