/* Follows a caller's path through the trees, as the kernel would through mounts. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "landlock.h"

enum { MAX_LINKS = 40 };

struct walk {
    const struct request *request;
    struct place *place;
    unsigned how;
    size_t root_length, length; /* of the place's path */
    int links;
    char text[2 * PATH_MAX];
    char *rest;
};

const char *link_of_caller(const struct request *request, int fd) {
    static char link[48];
    if (fd == AT_FDCWD) snprintf(link, sizeof link, "/proc/%d/cwd", request->thread);
    else snprintf(link, sizeof link, "/proc/%d/fd/%d", request->thread, fd);
    return link;
}

/* R_OK and W_OK, as the descriptor that a link of /proc stands for was opened. */
int access_of_link(int folder, const char *link) {
    struct stat facts;
    if (fstatat(folder, link, &facts, AT_SYMLINK_NOFOLLOW)) return -1;
    return facts.st_mode & S_IRWXG ? 0 : facts.st_mode >> 6 & (R_OK | W_OK);
}

/* The sandbox's name for what a caller's descriptor, or its working folder, stands for. */
long folder_of_caller(const struct request *request, int fd, char *into) {
    ssize_t length = readlink(link_of_caller(request, fd), into, PATH_MAX);
    if (length < 0) return errno == ENOENT ? -EBADF : -errno;
    if (length == PATH_MAX) return -ENAMETOOLONG;
    into[length] = '\0';
    return *into != '/' ? -ENOTDIR : path_inside(into) ? 0 : -ENOENT;
}

static bool only_reads(const struct request *request) { return request->call->action > DO_CONNECT; }

static bool names(struct place *place, const struct stat *facts, const struct request *request) {
    return !look(place, only_reads(request)) && place->exists && is_same_file(&place->facts, facts);
}

/* Makes the place a file that has no name inside. It gives no more than its descriptor had. */
static long take_unnamed(const struct request *request, struct place *place, int object, int access) {
    release(place);
    place->object = object, place->access = access;
    if (fstat(object, &place->facts)) return -errno;
    place->exists = true;
    enum action action = request->call->action;
    bool is_plain = S_ISREG(place->facts.st_mode) || S_ISFIFO(place->facts.st_mode);
    if (action == DO_LINK && place->facts.st_nlink) return -EXDEV;
    if (action >= DO_MKDIR && action <= DO_REMOVEXATTR && !(is_plain && access & W_OK)) return -EPERM;
    return access || !place->facts.st_nlink ? 0 : -ENOENT;
}

long walk_to_descriptor(const struct request *request, struct place *place, int fd) {
    const char *link = link_of_caller(request, fd);
    int access = access_of_link(AT_FDCWD, link), object = open(link, O_PATH);
    struct stat facts;
    if (object < 0) return errno == ENOENT ? -EBADF : -errno;
    if (access < 0 || fstat(object, &facts)) return close(object), -EBADF;
    /* What was opened for writing has been judged already, but for a second name or a set-id bit. */
    enum action action = request->call->action;
    bool needs_tree = action == DO_LINK || (action == DO_CHMOD && request->rest[0] & SET_ID);
    bool is_judged = access & W_OK && S_ISREG(facts.st_mode) && !needs_tree;
    if (is_judged || folder_of_caller(request, fd, place->path) || !names(place, &facts, request))
        return take_unnamed(request, place, object, access);
    place->object = object;
    return 0;
}

static size_t dots_at(const char *part) {
    size_t count = strspn(part, ".");
    return count <= 2 && (!part[count] || part[count] == '/') ? count : 0;
}

static void skip(struct walk *walk, size_t length) {
    walk->rest += length;
    if (*walk->rest && !walk->rest[strspn(walk->rest, "/")]) walk->place->ends_in_slash = true;
    walk->rest += strspn(walk->rest, "/");
}

static void cut(struct walk *walk, size_t length) { walk->place->path[walk->length = length] = '\0'; }

static void go_up(struct walk *walk) { cut(walk, strrchr(walk->place->path, '/') - walk->place->path); }

/* Adds one name to the path, or all of them up to the next "." or "..". */
static long add_names(struct walk *walk, bool only_one) {
    do {
        size_t length = strcspn(walk->rest, "/");
        if (length > NAME_MAX || walk->length + length + 2 > sizeof walk->place->path) return -ENAMETOOLONG;
        walk->place->path[walk->length] = '/';
        memcpy(walk->place->path + walk->length + 1, walk->rest, length);
        cut(walk, walk->length + 1 + length);
        skip(walk, length);
    } while (!only_one && *walk->rest && !dots_at(walk->rest));
    return 0;
}

static long go_to_root(struct walk *walk) {
    if (walk->how & BENEATH_START) return -EXDEV;
    cut(walk, walk->root_length);
    walk->rest += strspn(walk->rest, "/");
    return 0;
}

/* For a link of /proc: 0 if `text` names its file inside, or ANSWERED if the place is now that file. */
static long follow_magic_link(struct walk *walk, const char *text) {
    static struct place named = {.view_folder = -1, .folder = -1, .object = -1};
    struct place *place = walk->place;
    if (walk->how & NO_MAGIC_LINKS) return -ELOOP;
    if (!strcmp(place->leaf, "root")) return 0;
    struct stat facts;
    int object = openat(place->view_folder, place->view_leaf, O_PATH);
    if (object < 0) return -errno;
    strcpy(named.path, strcmp(text, "/") ? text : "");
    bool is_named = *text == '/' && !fstat(object, &facts) && names(&named, &facts, walk->request);
    release(&named);
    if (is_named || *walk->rest) return close(object), is_named ? 0 : -ENOENT;
    int access = !strcmp(place->leaf, "exe") ? 0 : access_of_link(place->view_folder, place->view_leaf);
    return take_unnamed(walk->request, place, object, access < 0 ? 0 : access) ?: ANSWERED;
}

static long expand_link(struct walk *walk) {
    static char text[PATH_MAX];
    if (++walk->links > MAX_LINKS || walk->how & NO_LINKS) return -ELOOP;
    long length = read_link(walk->request, walk->place, text);
    if (length <= 0) return length ?: -ENOENT;
    long result = is_of_process(walk->place) ? follow_magic_link(walk, text) : 0;
    if (result) return result;
    if (!prepend_link(walk->text, sizeof walk->text, walk->rest, text, length)) return -ENAMETOOLONG;
    walk->rest = walk->text;
    go_up(walk);
    return *text == '/' ? go_to_root(walk) : 0;
}

/* The path has ended in a folder that it does not name, as "." does. */
static long end_in_folder(struct walk *walk) {
    struct place *place = walk->place;
    long result = look(place, only_reads(walk->request));
    if (result || !place->exists) return result ?: -ENOENT;
    if (walk->how & MUST_BE_NEW) return -EEXIST;
    place->object = openat(place->view_folder, place->view_leaf, O_PATH | O_DIRECTORY | O_NOFOLLOW);
    return place->object < 0 ? -errno : 0;
}

static long follow(struct walk *walk) {
    struct place *place = walk->place;
    for (bool seeks_link = false; *walk->rest;) {
        size_t dots = dots_at(walk->rest), before = walk->length;
        if (dots == 2 && walk->length > walk->root_length) go_up(walk);
        else if (dots == 2 && walk->how & BENEATH_START) return -EXDEV;
        if (dots) {
            skip(walk, dots);
            continue;
        }
        char *names = walk->rest;
        long result = add_names(walk, seeks_link) ?: look(place, only_reads(walk->request));
        if (result == -ELOOP && !seeks_link) {
            cut(walk, before);
            walk->rest = names, seeks_link = true;
            continue;
        }
        if (result) return result;
        if (!*walk->rest && place->exists && walk->how & MUST_BE_NEW) return -EEXIST;
        if (place->exists && S_ISLNK(place->facts.st_mode) && (*walk->rest || walk->how & FOLLOW_LINK)) {
            if ((result = expand_link(walk))) return result == ANSWERED ? 0 : result;
            seeks_link = false;
        } else if (!*walk->rest) {
            return 0;
        } else if (!place->exists || !S_ISDIR(place->facts.st_mode)) {
            return place->exists ? -ENOTDIR : -ENOENT;
        }
    }
    return end_in_folder(walk);
}

long walk_to(const struct request *request, struct place *place, int folder, const char *path,
             unsigned how) {
    static struct walk walk;
    place->ends_in_slash = false;
    if (!*path) return how & ALLOW_EMPTY ? walk_to_descriptor(request, place, folder) : -ENOENT;
    bool is_confined = how & (WITHIN_START | BENEATH_START);
    *place->path = '\0';
    long result = *path != '/' || is_confined ? folder_of_caller(request, folder, place->path) : 0;
    if (result) return result;
    walk.request = request, walk.place = place, walk.how = how, walk.links = 0;
    walk.length = strlen(place->path);
    walk.root_length = is_confined ? walk.length : 0;
    walk.rest = strcpy(walk.text, path);
    return (*path == '/' ? go_to_root(&walk) : 0) ?: follow(&walk);
}
