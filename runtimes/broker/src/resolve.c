/* Follows a caller's path through the view, as the kernel would for that caller, and finds the
 * same place on the writable mount. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "broker.h"
#include "credentials.h"

enum { NO_SYMLINKS = 0x04, MAX_LINKS = 40, PROC_MAGIC = 0x9fa0, PROC_ROOT_INODE = 1 };
enum { MOUNT_FOLLOWS_NO_LINKS = 0x2000 };
#define ORDINARY_LINK (LATER + 1)
#define DELETED " (deleted)"

int open_with(int folder, const char *path, uint64_t flags, uint64_t resolve) {
    uint64_t how[3] = {flags, 0, resolve};
    return syscall(437 /* openat2 */, folder, path, how, sizeof how);
}

const char *path_of_descriptor(int fd) {
    static char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

/* The broker's own mounts are the ones that follow no links. */
bool is_on_writable_mount(int fd) {
    struct statfs mount;
    return fstatfs(fd, &mount) || mount.f_flags & MOUNT_FOLLOWS_NO_LINKS;
}

static void replace(int *fd, int with) {
    if (*fd >= 0) close(*fd);
    *fd = with;
}

void release(struct place *place) {
    replace(&place->view_folder, -1);
    replace(&place->folder, -1);
    replace(&place->object, -1);
    place->tree = NULL;
}

static long read_path(int fd, char *into) {
    static int own_descriptors = -1;
    if (own_descriptors < 0) own_descriptors = open("/proc/self/fd", O_PATH | O_DIRECTORY);
    const char *number = strrchr(path_of_descriptor(fd), '/') + 1;
    ssize_t length = readlinkat(own_descriptors, number, into, PATH_MAX);
    if (length < 0 || length == PATH_MAX) return -ENAMETOOLONG;
    into[length] = '\0';
    return length;
}

const struct tree *tree_holding(const char *path) {
    const struct tree *found = NULL;
    for (const struct tree *tree = trees; tree < trees + tree_count; tree++) {
        if (strncmp(path, tree->path, tree->length)) continue;
        if (path[tree->length] && path[tree->length] != '/') continue;
        if (!found || tree->length > found->length) found = tree;
    }
    return found;
}

/* With `path` and `view_folder` set: finds the tree, and opens the parent on its writable mount. */
static void enter_tree(struct place *place) {
    const struct tree *tree = tree_holding(place->path);
    char *slash = strrchr(place->path, '/');
    place->leaf = place->view_leaf = slash + 1;
    if (!tree) return;
    place->name = place->path + tree->length + !!place->path[tree->length];
    if (tree->writable) {
        *slash = '\0';
        const char *parent = *place->path ? place->path : "/";
        place->folder = open_with(AT_FDCWD, parent, O_PATH | O_DIRECTORY, NO_SYMLINKS);
        *slash = '/';
        /* They differ where another mount lies over the view, such as scratch or a cover. */
        struct stat seen, real;
        bool is_same = !fstat(place->folder, &real) && !fstat(place->view_folder, &seen) &&
                       (is_same_file(&seen, &real) || !*place->name);
        if (!is_same) replace(&place->folder, -1);
    }
    place->tree = tree;
}

/* Takes ownership of `fd`. One that the broker handed out needs no name, and gets no tree. */
long locate_descriptor(struct place *place, int fd) {
    replace(&place->object, fd);
    replace(&place->view_folder, -1);
    if (fstat(fd, &place->facts)) return -errno;
    place->exists = true;
    long length = is_on_writable_mount(fd) ? 0 : read_path(fd, place->path);
    if (length <= 1 || *place->path != '/' || !tree_holding(place->path)) return 0;
    char *suffix = place->path + length - strlen(DELETED);
    if (!place->facts.st_nlink && suffix > place->path && !strcmp(suffix, DELETED)) *suffix = '\0';

    char *slash = strrchr(place->path, '/');
    *slash = '\0';
    const char *parent = slash == place->path ? "." : place->path + 1;
    place->view_folder = open_with(view_root, parent, O_PATH | O_DIRECTORY, NO_SYMLINKS);
    *slash = '/';
    enter_tree(place);
    struct stat named;
    if (fstatat(place->view_folder, place->leaf, &named, AT_SYMLINK_NOFOLLOW) ||
        !is_same_file(&named, &place->facts))
        replace(&place->folder, -1);
    return 0;
}

static long locate_leaf(struct place *place, const char *leaf) {
    long length = read_path(place->view_folder, place->path);
    if (length < 0) return length;
    if (*place->path != '/') return CONTINUE;
    snprintf(place->path + (length == 1 ? 0 : length), NAME_MAX + 2, "/%s", leaf);
    enter_tree(place);
    struct stat parent;
    bool is_missed = place->tree && place->folder < 0;
    return is_missed && (fstat(place->view_folder, &parent) || !parent.st_nlink) ? -ENOENT : 0;
}

struct walk {
    const struct request *request;
    struct place *place;
    unsigned how;
    int root;
    char text[2 * PATH_MAX];
    char *rest;
};

static char *next_part(struct walk *walk) {
    char *part = walk->rest + strspn(walk->rest, "/"), *end = strchrnul(part, '/');
    walk->rest = end + strspn(end, "/");
    if (*end && !*walk->rest) walk->place->ends_in_slash = true;
    *end = '\0';
    return part;
}

/* Goes to the last part's parent in one call, unless a link is on the way. */
static long skip_to_parent(struct walk *walk) {
    int *folder = &walk->place->view_folder, parent = -1;
    bool is_absolute = *walk->rest == '/';
    walk->rest += strspn(walk->rest, "/");
    char *slash = walk->rest + strlen(walk->rest);
    while (slash > walk->rest && slash[-1] == '/') slash--;
    while (slash > walk->rest && *--slash != '/') continue;
    if (slash > walk->rest && !(walk->how & WITHIN_START)) {
        *slash = '\0';
        int start = is_absolute ? walk->root : *folder;
        parent = open_with(start, walk->rest, O_PATH | O_DIRECTORY, NO_SYMLINKS);
        *slash = '/';
        if (parent < 0 && errno != ELOOP) return -errno;
    }
    if (parent >= 0) walk->rest = slash + 1;
    if (parent >= 0 || is_absolute) replace(folder, parent >= 0 ? parent : dup(walk->root));
    return 0;
}

/* The broker is not in the sandbox's /proc, so what lies below "self" is looked up here. */
static long open_below_self(struct walk *walk) {
    char *part = next_part(walk), *end;
    if (!strcmp(part, "root")) return callers_root(walk->request);
    if (!strcmp(part, "cwd")) return callers_descriptor(walk->request, AT_FDCWD);
    if (strcmp(part, "fd")) return CONTINUE;
    part = next_part(walk);
    long number = strtol(part, &end, 10);
    if (end == part || *end || number < 0 || number > INT_MAX) return CONTINUE;
    long fd = callers_descriptor(walk->request, number);
    return fd == -EBADF ? -ENOENT : fd;
}

/* Returns the descriptor that a link of /proc stands for, or ORDINARY_LINK. */
static long open_magic_link(struct walk *walk, const char *part) {
    int folder = walk->place->view_folder;
    struct statfs system;
    struct stat facts;
    if (fstatfs(folder, &system) || system.f_type != PROC_MAGIC || fstat(folder, &facts))
        return ORDINARY_LINK;
    bool is_self = !strcmp(part, "self") || !strcmp(part, "thread-self");
    if (facts.st_ino == PROC_ROOT_INODE && !is_self) return ORDINARY_LINK;
    long fd = is_self ? open_below_self(walk) : result_of(openat(folder, part, O_PATH));
    if (fd < 0) return fd == -ENOENT ? fd : CONTINUE;
    if (!(walk->how & NO_MAGIC_LINKS) && (*walk->rest || walk->how & FOLLOW_LINK)) return fd;
    close(fd);
    return walk->how & NO_MAGIC_LINKS ? -ELOOP : CONTINUE;
}

/* Writes a link's text and then `rest`, which lies in `path`, to the start of `path`, if they fit. */
bool prepend_link(char *path, size_t size, const char *rest, const char *link, size_t length) {
    size_t left = strlen(rest);
    if (length + left + 2 > size) return false;
    memmove(path + length + !!left, rest, left + 1);
    memcpy(path, link, length);
    if (left) path[length] = '/';
    return true;
}

static long expand_link(struct walk *walk, const char *part) {
    static char text[PATH_MAX];
    ssize_t length = readlinkat(walk->place->view_folder, part, text, sizeof text);
    if (length <= 0) return length ? -errno : -ENOENT;
    if (!prepend_link(walk->text, sizeof walk->text, walk->rest, text, length)) return -ENAMETOOLONG;
    walk->rest = walk->text;
    return skip_to_parent(walk);
}

static bool is_at_root(const struct walk *walk) {
    struct stat here, root;
    return !fstat(walk->place->view_folder, &here) && !fstat(walk->root, &root) &&
           is_same_file(&here, &root);
}

static long follow(struct walk *walk) {
    struct place *place = walk->place;
    long result = skip_to_parent(walk);
    for (int links = 0; !result;) {
        const char *part = next_part(walk);
        if (!*part || (!strcmp(part, "..") && is_at_root(walk))) part = ".";
        if (strlen(part) > NAME_MAX) return -ENAMETOOLONG;
        place->exists = !fstatat(place->view_folder, part, &place->facts, AT_SYMLINK_NOFOLLOW);
        if (!place->exists && (errno != ENOENT || *walk->rest)) return -errno;
        if (place->exists && !*walk->rest && walk->how & MUST_BE_NEW) return -EEXIST;
        bool is_link = place->exists && S_ISLNK(place->facts.st_mode);
        bool is_dots = !strcmp(part, ".") || !strcmp(part, "..");
        if (!*walk->rest && !is_dots && !(is_link && walk->how & FOLLOW_LINK))
            return locate_leaf(place, part);
        if (is_link && ++links > MAX_LINKS) return -ELOOP;

        long next = is_link ? open_magic_link(walk, part)
                            : result_of(openat(place->view_folder, part, O_PATH | O_NOFOLLOW));
        if (next == ORDINARY_LINK) result = expand_link(walk, part);
        else if (next < 0) return next;
        else if (*walk->rest) replace(&place->view_folder, next);
        else return locate_descriptor(place, next);
    }
    return result;
}

/* Returns 0, CONTINUE, or the error of a failed look-up. The broker reports that error itself,
 * because the kernel might find the folder made by then, and say EROFS. */
long locate(const struct request *request, struct place *place, int folder, const char *path,
            unsigned how) {
    static struct walk walk;
    place->ends_in_slash = false;
    if (!*path && !(how & ALLOW_EMPTY)) return -ENOENT;
    if (*path != '/' || how & WITHIN_START) {
        long start = callers_descriptor(request, folder);
        if (start < 0) return start;
        if (!*path) return locate_descriptor(place, start);
        place->view_folder = start;
    }
    walk.request = request, walk.place = place, walk.how = how;
    long root = view_root;
    if (how & WITHIN_START) root = result_of(dup(place->view_folder));
    else if (permitted_capabilities() & CHANGE_ROOT) root = callers_root(request);
    if (root < 0) return root;
    walk.root = root;
    walk.rest = strcpy(walk.text, path);
    long result = follow(&walk);
    if (walk.root != view_root) close(walk.root);
    return result;
}

/* Locates a call's first path. */
long locate_first(const struct request *request, struct place *place, unsigned how) {
    static char path[PATH_MAX];
    long result = read_text(request, request->arguments[request->call->path], path, sizeof path);
    if (result) return result;
    bool changes_a_name = request->call->action >= DO_MKDIR && request->call->action <= DO_BIND;
    if (*path && path[strlen(path) - 1] == '/' && !changes_a_name) how |= FOLLOW_LINK;
    if (request->at_flags & AT_EMPTY_PATH) how |= ALLOW_EMPTY;
    result = view->locate(request, place, request->folder, path, how);
    bool is_no_folder = place->ends_in_slash && place->exists && !S_ISDIR(place->facts.st_mode);
    return !result && place->tree && is_no_folder && !changes_a_name ? -ENOTDIR : result;
}
